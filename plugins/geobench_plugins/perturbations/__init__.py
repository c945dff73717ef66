"""Perturbations of test images and training labels, and the suites made of them."""

from geobench.api import Register, RegisterSuite, hookimpl

_DEGRADATIONS = {
    "occlusion": ("Occlusion", "Hides part of the picture"),
    "blur": ("Blur", "Gaussian blur"),
    "noise": ("Noise", "Gaussian noise"),
    "jpeg": ("Jpeg", "JPEG compression"),
    "low-resolution": ("LowResolution", "Shrinks and enlarges again"),
}
_WEATHERS = ("fog", "rain", "snow", "fog-rain", "fog-snow", "rain-snow", "dark", "overexposure", "wind")
_SDPL_DIRECTIONS = ((1, 0), (1, 1), (-1, -1), (1, -1), (-1, 1))


@hookimpl
def register_perturbations(register: Register) -> None:
    register("shift", f"{__name__}.shift:Shift", "Moves the picture off centre")
    register("rotation", f"{__name__}.geometric:Rotation", "Turns the picture")
    register("scale", f"{__name__}.geometric:Scale", "Zooms in or out")
    for name, (target, summary) in _DEGRADATIONS.items():
        register(name, f"{__name__}.degradations:{target}", summary)
    for name in _WEATHERS:
        register(name, f"{__name__}.weather:{name.title().replace('-', '')}", "WX-like weather, in the gallery too")
    register("wrong-height", f"{__name__}.wrong_priors:WrongHeight", "Tells the method another height")
    register("wrong-yaw", f"{__name__}.wrong_priors:WrongYaw", "Tells the method another heading")
    register("swap-labels", f"{__name__}.label_noise:SwapLabels", "Gives training photos another photo's labels")
    register("missing-labels", f"{__name__}.label_noise:MissingLabels", "Leaves out training labels that apply")
    register("flip-labels", f"{__name__}.label_noise:FlipLabels", "Flips training labels at random")


@hookimpl
def register_suites(register: RegisterSuite) -> None:
    register("sdpl-shifts", _shifts(20, 40, 60, 80, 100), "The 25 shifts of the SDPL paper's Table VII")
    register("sdpl-shifts-100", _shifts(100), "The largest shift in each of those five directions")
    register("wx-like", _WEATHERS, "The nine weathers of University-1652-WX, with other pixels")
    register("general", _general(0, 1, 2), "Rotation, scale, occlusion, blur, noise, JPEG and low resolution, thrice")
    register("general-medium", _general(1), "The middle severity of each of those")
    wrong = ["wrong-height:factor=1.25", "wrong-height:factor=2", "wrong-yaw:degrees=30", "wrong-yaw:degrees=180"]
    register("wrong-priors", wrong, "A small and a large error in the height, and in the heading")
    register("dmcmf-noise", ["swap-labels:rate=0.113"], "The DMCMF paper's 11.3% of mislabelled photos")
    register("label-noise", ["swap-labels:rate=0.113", "swap-labels:rate=0.3"], "11.3% and 30% of mislabelled photos")


def _shifts(*lengths: int) -> list[str]:
    return [f"shift:x={x * length},y={y * length}" for x, y in _SDPL_DIRECTIONS for length in lengths]


def _general(*levels: int) -> list[str]:
    series = {"rotation:degrees": (15, 45, 90), "scale:factor": (1.25, 1.5, 2)}
    series |= {f"{name}:severity": (1, 3, 5) for name in _DEGRADATIONS}
    return [f"{setting}={values[level]}" for setting, values in series.items() for level in levels]
