export function label({ name, score }) {
  return `${name} ${score.toFixed(2)}`;
}

export function draw(canvas, picture, detections) {
  Object.assign(canvas, { width: picture.width, height: picture.height });
  const pen = canvas.getContext("2d");
  const unit = picture.width / 256;
  pen.drawImage(picture, 0, 0);
  Object.assign(pen, { lineWidth: unit, font: `${7 * unit}px sans-serif`, textBaseline: "top" });
  for (const found of detections.toReversed()) {
    const corners = cornersOf(found);
    pen.strokeStyle = pen.fillStyle = `hsl(${220 + 137.5 * found.index} 75% 32%)`;
    pen.stroke(new Path2D(`M${corners.join("L")}Z`));
    const [left, top] = corners[0].map((n) => Math.max(0, n));
    pen.fillRect(left, top, pen.measureText(label(found)).width + 3 * unit, 9 * unit);
    pen.fillStyle = "white";
    pen.fillText(label(found), left + 1.5 * unit, top + unit);
  }
}

function cornersOf({ box: [left, top, right, bottom], angle }) {
  const [x, y] = [(left + right) / 2, (top + bottom) / 2];
  const turn = new DOMMatrix().translate(x, y).rotate((angle * 180) / Math.PI).translate(-x, -y);
  return [[left, top], [right, top], [right, bottom], [left, bottom]]
    .map((corner) => turn.transformPoint(new DOMPoint(...corner)))
    .map((point) => [point.x, point.y]);
}
