"""The flags that `eval` and `tune` share."""

import click

from onnxnms.cli.options import PATH, together

label_options = together(
    click.option(
        "--data",
        required=True,
        type=PATH,
        help="The labels, in YOLO's, COCO's, VOC's or CVAT's form: a dataset's root, "
        "its data.yaml, a JSON or XML file, or a folder of label files.",
    ),
    click.option(
        "--split", metavar="NAME", help="The split to take, such as test.  [default: val]"
    ),
    click.option(
        "--images",
        metavar="DIR",
        type=PATH,
        help="The pictures' folder.  [default: its usual place]",
    ),
    click.option(
        "--report", metavar="FILE", type=PATH, help="Write an HTML page with tables and plots."
    ),
)
