"""The built-in datasets and tasks, registered as any outside plugin would be."""

from pathlib import Path

from geobench.api import Register, RegisterTask, hookimpl


@hookimpl
def register_datasets(register: Register) -> None:
    register("denseuav", "geobench_tasks.denseuav:DenseUav", "DenseUAV as downloaded")
    register("flight", "geobench_tasks.flight:Flight", "A georeferenced map with geotagged photos")
    register("gta-uav", "geobench_tasks.gta_uav:GtaUav", "GTA-UAV as downloaded")
    register("landscapes", "geobench_tasks.landscapes:Landscapes", "Synthetic landscapes, drawn on demand")
    register("large-photos", "geobench_tasks.large_photos:LargePhotos", "Very large photos composed from UC Merced")
    register("photos", "geobench_tasks.photos:Photos", "A folder of photos with a table of labels")
    register("places", "geobench_tasks.places:Places", "Drone and satellite images in place folders or a manifest")
    register("ucmerced", "geobench_tasks.ucmerced:UcMerced", "UC Merced as downloaded, with its 17 labels")
    register("naip", "geobench_tasks.naip:Naip", "Multi-year NAIP tiles of eight Californian cities")
    register("naip-map", "geobench_tasks.naip_map:NaipMap", "Those tiles as a map, with off-centre photos")
    register("scattered-objects", "geobench_tasks.scattered_objects:ScatteredObjects", "Harder very large photos")
    register("sues200", "geobench_tasks.sues200:Sues200", "SUES-200 as downloaded, or split into folders")
    register("town", "geobench_tasks.town:Town", "A synthetic town, drawn on demand")
    register("uav-visloc", "geobench_tasks.uav_visloc:UavVisLoc", "UAV-VisLoc as downloaded, with its maps as tiles")
    register("university1652", "geobench_tasks.university1652:University1652", "University-1652 as downloaded")
    register("university1652-street", "geobench_tasks.university1652:StreetViews", "University-1652's street views")


@hookimpl
def register_tasks(register: RegisterTask) -> None:
    for file in Path(__file__).parent.glob("*.toml"):
        register(file)
