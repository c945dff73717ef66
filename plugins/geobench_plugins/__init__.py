"""The built-in methods, protocols, perturbations and importers, registered as any outside plugin would be."""

from geobench.api import Register, hookimpl
from geobench_plugins.perturbations import register_perturbations as register_perturbations
from geobench_plugins.perturbations import register_suites as register_suites


@hookimpl
def register_methods(register: Register) -> None:
    for name, target, summary in (
        ("frozen", "pretrained:Frozen", "A pretrained backbone's pooled feature, with no training"),
        ("instance", "lpn:Instance", "The instance-loss baseline (Zheng et al., 2020)"),
        ("lpn", "lpn:Lpn", "Local pattern network: square rings (Wang et al., 2021)"),
        ("fsra", "fsra:Fsra", "Heat-map regions of a transformer (Dai et al., 2022)"),
        ("sample4geo", "sample4geo:Sample4Geo", "Symmetric InfoNCE on large batches (Deuser et al., 2023)"),
        ("mccg", "mccg:Mccg", "A ConvNeXt with three classifiers (Shen et al., 2024)"),
        ("sdpl", "sdpl:Sdpl", "Shifting-dense partition learning (Chen et al., 2024)"),
        ("qdfl", "qdfl:Qdfl", "Adapters in a frozen DINOv2, with learned queries (Hu et al., 2025)"),
        ("dac", "pretrained:EvaluationOnly", "DAC's released weights; evaluation only, with --checkpoint"),
        ("camp", "pretrained:EvaluationOnly", "CAMP's released weights; evaluation only, with --checkpoint"),
    ):
        register(name, f"geobench_plugins.crossview.{target}", summary)
    register(
        "aligned",
        "geobench_plugins.aligned.method:Aligned",
        "Feature maps under turn, zoom and shift; finds photos on maps",
    )
    register("sift", "geobench_plugins.sift:Sift", "SIFT keypoints with RANSAC, on maps")
    for name, target, summary in (
        ("dmcmf", "dmcmf.method:Dmcmf", "Classifier: hashed graphlets of salient patches, with label refinement"),
        ("prior", "baselines:Prior", "Classifier: each label's frequency"),
        ("patch-svm", "baselines:PatchSvm", "Classifier: an SVM on DMCMF's patch features"),
        ("probe", "probe:Probe", "Classifier: logistic regression on a frozen backbone"),
        ("confident", "probe:Confident", "Classifier: the probe with confident learning"),
        ("label-correlation", "probe:LabelCorrelation", "Classifier: the probe with a label-correlation head"),
        ("robust", "robust:Robust", "Classifier: finds out how its labels are wrong; on whole photos or on tiles"),
        ("finetune", "finetune:Finetune", "Classifier: a fine-tuned CNN or ViT, with one of three losses"),
        ("tile-mil", "tile_mil:TileMil", "Classifier: multiple-instance learning over tiles at full resolution"),
    ):
        register(name, f"geobench_plugins.categorization.{target}", summary)


@hookimpl
def register_protocols(register: Register) -> None:
    for name, target, summary in (
        ("retrieval", "retrieval:Retrieval", "Rank a gallery for each query, as University-1652's scorer does"),
        ("multi_query", "retrieval:MultiQuery", "Retrieval in which all queries of a place are one"),
        ("localization", "localization:Localization", "Place each photo on a map, and measure the error in metres"),
        ("game4loc", "game4loc:Game4Loc", "Retrieval among overlapping tiles, with distances, as on GTA-UAV"),
        ("multilabel", "multilabel:MultiLabel", "Score each label of each photo"),
    ):
        register(name, f"geobench_plugins.protocols.{target}", summary)


@hookimpl
def register_importers(register: Register) -> None:
    for name, target, project in (
        ("instance", "resnets:InstanceImporter", "the University-1652 baseline"),
        ("lpn", "resnets:LpnImporter", "LPN"),
        ("sdpl", "resnets:SdplImporter", "SDPL"),
        ("fsra", "fsra:FsraImporter", "FSRA"),
        ("mccg", "convnexts:MccgImporter", "MCCG"),
        ("sample4geo", "convnexts:Sample4GeoImporter", "Sample4Geo"),
        ("dac", "convnexts:DacImporter", "DAC"),
        ("camp", "convnexts:CampImporter", "CAMP"),
    ):
        register(name, f"geobench_plugins.importers.{target}", f"Checkpoints saved by the code of {project}")
