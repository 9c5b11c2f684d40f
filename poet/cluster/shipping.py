"""What workers on other machines need from this one. With no shared storage set, they read the same paths."""

from dataclasses import replace
from pathlib import Path

from poet.cluster.connection import RayCluster
from poet.parcels import Parcel, upload
from poet.storage import Location
from poet.vision.hub import backbone_files, locate_backbone
from poet.vision.spec import BACKBONE_FOLDER, ExtractorSpec


def ship_media(file: Location, cluster: RayCluster, digest: str = "") -> Location:
    return (
        upload(file, cluster.storage, digest) if cluster.storage and isinstance(file, Path) and file.is_file() else file
    )


def ship_model(folder: Path, extractor: Path, cluster: RayCluster) -> Parcel:
    """A folder, with the backbone of the extractor that it is or holds, so that workers need no hub."""
    parcel = Parcel.of(folder, cluster.storage)
    if not cluster.storage or not extractor.exists() or not ExtractorSpec.load(extractor).backbone:
        return parcel
    inside = extractor.relative_to(folder.parent) / BACKBONE_FOLDER
    backbone = {
        str(inside / file.name): upload(file, cluster.storage) for file in backbone_files(locate_backbone(extractor))
    }
    return replace(parcel, addresses=(parcel.addresses or {}) | backbone)
