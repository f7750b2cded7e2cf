"""Labelled photos, from COCO JSON, YOLO text files or Pascal VOC XML."""

from onnxnms.evaluation.labels.classes import match_classes
from onnxnms.evaluation.labels.dataset import Dataset, Labels, Sample
from onnxnms.evaluation.labels.read import read_dataset

__all__ = ["Dataset", "Labels", "Sample", "match_classes", "read_dataset"]
