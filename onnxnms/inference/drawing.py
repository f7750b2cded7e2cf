"""Drawing detections on their photo."""

import colorsys
import unicodedata

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from onnxnms.inference.comparison import Comparison
from onnxnms.inference.detections import Detections
from onnxnms.runtime.pictures import Picture
from onnxnms.spec.records import Array

Colour = tuple[int, int, int]
SAVED_COLOUR = (220, 20, 60)  # no class has a red
MASK_OPACITY = 110  # of 255
VISIBLE = 0.5  # a keypoint is drawn from this visibility on
LONGEST_LABEL = 40


def draw(picture: Picture, found: Detections, saved: Array | None = None) -> Image.Image:
    """`saved` marks the detections that stand out."""
    image = Image.fromarray(picture).copy()
    pen, stroke = ImageDraw.Draw(image), _stroke(image)
    saved = np.zeros(len(found), bool) if saved is None else saved
    colours = [SAVED_COLOUR if s else _colour(c) for c, s in zip(found.classes, saved, strict=True)]
    order = np.lexsort((found.scores, saved)).tolist()  # what matters most lies on top
    corners, names = found.corners, found.names

    for index in order if found.masks else ():
        patch, left, top = (found.masks or ())[index].within(found.boxes[index])
        if patch.size:
            image.paste(
                colours[index], (left, top), Image.fromarray(patch * np.uint8(MASK_OPACITY))
            )
    for index in order:
        outline = [(x, y) for x, y in corners[index].tolist()]
        width = stroke * 2 if saved[index] else stroke
        pen.line([*outline, *outline[:2]], colours[index], width, joint="curve")
        for x, y, *visibility in () if found.keypoints is None else found.keypoints[index].tolist():
            if np.isfinite([x, y]).all() and all(value >= VISIBLE for value in visibility):
                pen.circle((x, y), stroke + 1, colours[index], "white")
    for index in order:
        text = f"{names[index][:LONGEST_LABEL]} {found.scores[index]:.2f}"
        left, (top, bottom) = corners[index, :, 0].min(), np.sort(corners[index, :, 1])[[0, -1]]
        # A saved box lies close to a better one, so its label goes where the other's does not.
        place = (left, bottom + _text_size(image) * 1.3) if saved[index] else (left, top)
        _label(image, f"saved: {text}" if saved[index] else text, place, colours[index])
    return image


def side_by_side(picture: Picture, comparison: Comparison) -> Image.Image:
    hard, soft, saved = comparison.hard, comparison.soft, comparison.saved
    panels = {
        f"{comparison.hard_settings}: {len(hard)} found": draw(picture, hard),
        f"{comparison.soft_settings}: {len(soft)} found, {saved.sum()} saved": draw(
            picture, soft, saved
        ),
    }
    height, width = picture.shape[:2]
    size = max(9, round(width / 24))
    gap, heading = size // 2, size * 2
    sheet = Image.new("RGB", (2 * width + gap, height + heading), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(size)
    for left, (title, panel) in zip((0, width + gap), panels.items(), strict=True):
        sheet.paste(panel, (left, heading))
        pen.text((left + width / 2, size), title, "black", font, anchor="mm")
    return sheet


def _label(image: Image.Image, text: str, place: tuple[float, float], colour: Colour) -> None:
    """Write a label above `place`, moved into the picture if it would stick out."""
    size = _text_size(image)
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(size)
    # Pillow's own font has only ASCII, so accents are dropped and other letters become "?".
    letters = (c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    text = "".join(c if c.isascii() and c.isprintable() else "?" for c in letters)
    width, height = pen.textlength(text, font) + size / 2, size * 1.3
    left = max(0.0, min(float(place[0]), image.width - width))
    top = max(0.0, min(float(place[1]), image.height) - height)
    pen.rectangle((left, top, left + width, top + height), colour)
    pen.text((left + width / 2, top + height / 2), text, "white", font, anchor="mm")


def _colour(class_index: int) -> Colour:
    """Hues from green to violet, spread by the golden ratio, and dark enough for white text."""
    hue = 0.22 + 0.6 * ((0.62 + 0.618 * int(class_index)) % 1)
    red, green, blue = (round(255 * level) for level in colorsys.hsv_to_rgb(hue, 0.9, 0.68))
    return red, green, blue


def _stroke(image: Image.Image) -> int:
    return max(1, round(max(image.size) / 300))


def _text_size(image: Image.Image) -> int:
    return max(10, round(6 + max(image.size) / 64))
