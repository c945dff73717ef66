"""Small generated datasets in the real layouts."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import rasterio
from PIL import Image
from rasterio.vrt import WarpedVRT
from rasterio.windows import Window

EXAMPLE = Path(__file__).parents[1] / "examples/flight"


def write_picture(path, place, view=0, size=32):
    """A place is a pattern of colours; a view adds noise to it."""
    pattern = np.random.default_rng(place).integers(40, 216, (4, 4, 3), dtype=np.uint8)
    pixels = np.asarray(Image.fromarray(pattern).resize((size, size), Image.Resampling.BILINEAR))
    noise = np.random.default_rng([place, view]).integers(-20, 20, pixels.shape)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((pixels + noise).astype(np.uint8)).save(path)
    return path


def write_university1652(root, train=6, test=4, distractors=2, views=3):
    """As in the release, every query file stands in a gallery too."""
    folders = {
        "train/": range(839, 839 + train),
        "test/query_": range(test),
        "test/gallery_": range(test + distractors),
    }
    for prefix, places in folders.items():
        for place in places:
            write_picture(root / f"{prefix}satellite/{place:04d}/{place:04d}.jpg", place)
            for view in range(1, views + 1):
                write_picture(root / f"{prefix}drone/{place:04d}/image-{view:02d}.jpeg", place, view)
    return root


SUES_TEST, SUES_TRAIN = (8, 12, 14), (1, 2, 3, 9)


def write_sues200(root, layout="raw", heights=(150, 200, 250, 300), views=2):
    """`layout` is "raw", or the names of a split copy's training and test folders."""
    for place in SUES_TEST + SUES_TRAIN:
        for height in heights:
            if layout == "raw":
                folders = [(f"satellite-view/{place:04d}", f"drone_view_512/{place:04d}/{height}")]
            else:
                train, test = layout
                own = f"{test}/{height}/query_" if place in SUES_TEST else f"{train}/{height}/"
                prefixes = (own, f"{test}/{height}/gallery_")
                folders = [(f"{prefix}satellite/{place:04d}", f"{prefix}drone/{place:04d}") for prefix in prefixes]
            for satellite, drone in folders:
                write_picture(root / satellite / "0.png", place)
                for view in range(views):
                    write_picture(root / drone / f"{view}.jpg", place, height + view)
    return root


def write_denseuav(root, train=4, test=3):
    """Places lie 0.0002 degrees apart, from south to north."""
    lines = []
    for place in range(train + test):
        part = "train" if place < train else "test"
        drone = "train/drone" if place < train else "test/query_drone"
        for height in (80, 90):
            write_picture(root / f"{drone}/{place:06d}/H{height}.JPG", place, height)
            for folder in ("test/gallery_satellite", *["train/satellite"] * (place < train)):
                for age, name in enumerate((f"H{height}.tif", f"H{height}_old.tif"), 1):
                    write_picture(root / f"{folder}/{place:06d}/{name}", place, height + age)
            lines.append(f"{part}/satellite/{place:06d}/H{height}.tif E120.38756 N{30.32 + place * 2e-4:.5f} 94.606\n")
    (root / "Dense_GPS_ALL.txt").write_text("".join(lines))
    return root


def write_naip(root, suffix=".tif", places=3):
    years = {"bishop": [2020], "eureka": [2020], "chico": [2018, 2020]}
    cities = [*years, "long_beach", "palm_springs", "riverside", "claremont", "santa_monica"]
    for index, city in enumerate(cities):
        for number in range(places):
            for year in years.get(city, [2016, 2018, 2020]):
                write_picture(root / f"images/{city}_{year}_{number}{suffix}", index * 100 + number, year)
    return root


def write_ucmerced(root, each=6):
    """As downloaded: TIFF files, and a tab-separated table with Windows line ends."""
    scenes = {"forest": "trees", "beach": "sand", "airplane": "airplane", "tenniscourt": "court"}
    scenes |= {"mobilehomepark": "mobile-home", "harbor": "ship", "storagetanks": "tanks"}
    lines = ["\t".join(["IMAGE\\LABEL", *scenes.values()])]
    for index, (scene, label) in enumerate(scenes.items()):
        for number in range(each):
            write_picture(root / f"Images/{scene}/{scene}{number:02d}.tif", index, number)
            lines.append("\t".join([f"{scene}{number:02d}", *(str(int(own == label)) for own in scenes.values())]))
    (root / "LandUse_Multilabeled.txt").write_bytes("\r\n".join(lines).encode())
    return root


def write_street_views(root, train=6, test=4, distractors=2):
    """Adds to University-1652. As in the release, some place folders are empty."""
    write_university1652(root, train, test, distractors, views=1)
    folders = {"train/street": range(839, 839 + train), "train/google": range(839, 841)}
    folders |= {"test/query_street": range(test), "test/gallery_street": range(test + 1)}
    for folder, places in folders.items():
        for place, view in product(places, (1, 2)):
            write_picture(root / f"{folder}/{place:04d}/{view}.jpg", place, 100 * len(folder.split("_")[-1]) + view)
    (root / "test/gallery_street/1209").mkdir()
    return root


def write_gta_uav(root):
    """Photo n looks like tile n of a row of ten, and lies 30 m east and 40 m south of its centre.

    It overlaps that tile by 0.6, and the next by 0.2, or by 0.45 if n is 8. Photo 7 has only semi-positives.
    """
    tiles, entries = [f"4_0_{x}_13.png" for x in range(10)], []
    for place, tile in enumerate([*tiles, "5_0_0_0.png"]):
        write_picture(root / "satellite" / tile, place)
    for n in range(9):
        name = write_picture(root / f"drone/images/500_0001_{n:010d}.png", n, view=1).name
        entry = {"drone_img_dir": "drone/images", "drone_img_name": name, "sate_img_dir": "satellite"}
        entry["drone_loc_x_y"] = [691.2 * (n + 0.5) + 30, 9331.2 + 40]
        entry["drone_metadata"] = {"height": 500.0 + n, "cam_roll": -90.0, "cam_pitch": 0.0, "cam_yaw": 85.0}
        overlaps = {n + 1: 0.45 if n == 8 else 0.2, n: 0.3 if n == 7 else 0.6}
        for mode, least in (("pos", 0.39), ("pos_semipos", 0.14)):
            kept = [x for x, iou in overlaps.items() if iou > least]
            entry[f"pair_{mode}_sate_img_list"] = [tiles[x] for x in kept]
            entry[f"pair_{mode}_sate_weight_list"] = [overlaps[x] for x in kept]
            entry[f"pair_{mode}_sate_loc_x_y_list"] = [[691.2 * (x + 0.5), 9331.2] for x in kept]
        entries.append(entry)
    twin = entries[1] | {"drone_img_name": write_picture(root / "drone/images/500_0002_0000000001.png", 1, 2).name}
    lists = {"cross": (entries[:5], entries[5:]), "same": ([*entries[:4], entries[7]], [twin, entries[4], entries[8]])}
    for area, parts in lists.items():
        for part, own in zip(("train", "test"), parts, strict=True):
            (root / f"{area}-area-drone2sate-{part}.json").write_text(json.dumps(own))
    return root


def write_map(path, width, height, seed=0, **options):
    pixels = np.random.RandomState(seed).randint(0, 256, (height // 8, width // 8, 3)).astype(np.uint8)
    pixels = np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.NEAREST))
    path.parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(path, "w", "GTiff", width, height, 3, dtype="uint8", **options) as file:
        file.write(pixels.transpose(2, 0, 1))
    return path


def reprojected(source, target, crs):
    with (
        rasterio.open(source) as file,
        WarpedVRT(file, crs=crs, resampling=rasterio.enums.Resampling.bilinear) as own,
        rasterio.open(target, "w", "GTiff", own.width, own.height, 3, crs, own.transform, "uint8", 0) as copy,
    ):
        copy.write(own.read((1, 2, 3)))
    return target


def split_into_tiles(source, folder, side=200):
    folder.mkdir()
    with rasterio.open(source) as file:
        for top, left in product(range(0, file.height, side), range(0, file.width, side)):
            window = Window(left, top, side, side).crop(file.height, file.width)
            own = {"width": window.width, "height": window.height, "transform": file.window_transform(window)}
            with rasterio.open(folder / f"{top}-{left}.tif", "w", **file.profile | own) as tile:
                tile.write(file.read(window=window))
    return sorted(folder.iterdir())


def write_uav_visloc(root, flights=(3, 4)):
    """Each map has 2,100 x 1,100 pixels of 0.25 m, at 32 degrees north.

    Two photos lie over each of its eight whole tiles of zoom 3, and a last one lies off the map. `num` jumps.
    """
    north_step = np.degrees(0.25 / 6_378_137)
    east_step = north_step / np.cos(np.radians(32))
    ranges = ["mapname,LT_lat_map,LT_lon_map,RB_lat_map,RB_lon_map,region"]
    for flight in flights:
        name, west = f"{flight:02d}", 119 + flight / 10
        write_map(root / f"{name}/satellite{name}.tif", 2100, 1100, flight)
        ranges.append(f"satellite{name}.tif,32,{west},{32 - 1100 * north_step},{west + 2100 * east_step},Taizhou")
        lines = ["num,filename,date,lat,lon,height,Omega,Kappa,Phi1,Phi2"]
        for n, (row, column) in enumerate([*product(range(2), range(4))] * 2 + [(-9, 0)], 1):
            photo = write_picture(root / f"{name}/drone/{name}_{n:04d}.JPG", 100 * flight + n)
            position = f"{32 - 512 * (row + 0.5) * north_step},{west + 512 * (column + 0.5) * east_step}"
            lines.append(f"{n + 40 * (n > 5)},{photo.name},2018-10-23T08:54:32,{position},150,1.5,-0.5,-90,-84")
        (root / f"{name}/{name}.csv").write_text("\n".join(lines))
    (root / "satellite_coordinates_range.csv").write_text("\n".join(ranges))
    return root
