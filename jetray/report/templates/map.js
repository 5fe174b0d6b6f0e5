// The interactive map. `data` is the `InteractiveMapData` of report/explore/interactive.py.
// Text from the data is inserted only as text, never as HTML.
(() => {
  "use strict";
  const TEXT_COLOUR = "#1b1f23";
  const MUTED_COLOUR = "#57606a";
  const MISSING_VALUE_COLOUR = "#e4e8ec";
  const THUMBNAIL_BACKGROUND = "#f3f6f9";
  const MARGIN = 0.04; // a fraction of the canvas width
  const HOVER_RADIUS = 24; // pixels
  const BADGE_RADIUS = 9; // pixels
  const DRAG_THRESHOLD = 4; // pixels
  const MAX_DOT_RADIUS = 0.3; // of a particle with all the pT, in half-widths of the thumbnail
  const MAX_ZOOM = 200;
  const ZOOM_STEP = 1.6;
  const BYTES_PER_PARTICLE = 3;

  const getElement = (name) => document.getElementById(`map-${name}`);
  const data = JSON.parse(getElement("data").textContent);
  const mapCanvas = getElement("plane");
  const jetCanvas = getElement("jet");
  const colourMenu = getElement("colour");
  const medoidCheckbox = getElement("medoids");
  const dotLayer = document.createElement("canvas"); // redrawn only if the camera or colours change

  const aspectRatio = data.height * (1 - 2 * MARGIN) + 2 * MARGIN; // height / width
  const jets = [...data.x.keys()]; // a jet is identified by its index
  const particleBytes = Uint8Array.from(atob(data.particles), (byte) => byte.charCodeAt(0));
  const byteOffsets = [0];
  for (const count of data.particleCounts) {
    byteOffsets.push(byteOffsets.at(-1) + BYTES_PER_PARTICLE * count);
  }

  const createDefaultCamera = () => ({ zoom: 1, x: 0.5, y: data.height / 2 });
  let camera = createDefaultCamera();
  let selectedJet = data.medoids[0] ?? 0;
  let displayedJet = selectedJet; // the jet under the pointer, or else `selectedJet`
  let classFilter = null; // the index of the only class to show
  let drag = null;

  const getColourScale = () => data.colourScales[colourMenu.value]; // undefined for "class"
  const getClass = (jet) => data.classes[data.classIndices[jet]];
  const isVisible = (jet) => classFilter === null || data.classIndices[jet] === classFilter;
  const getPixelsPerUnit = () => mapCanvas.clientWidth * (1 - 2 * MARGIN) * camera.zoom;
  const projectJet = (jet, width, pixelsPerUnit) => [
    width / 2 + (data.x[jet] - camera.x) * pixelsPerUnit,
    (width * aspectRatio) / 2 - (data.y[jet] - camera.y) * pixelsPerUnit,
  ];
  const clampValue = (value, low, high) => Math.min(high, Math.max(low, value));
  const formatValue = (value) => (value === null ? "–" : String(Number(value.toPrecision(4))));

  function appendElement(tag, parent, text = "") {
    const element = parent.appendChild(document.createElement(tag));
    element.textContent = text;
    return element;
  }

  // Resize and clear `canvas`, and return a context whose unit is the CSS pixel.
  function resetCanvas(canvas, width, height) {
    canvas.width = Math.round(width * devicePixelRatio);
    canvas.height = Math.round(height * devicePixelRatio);
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = "11px system-ui, sans-serif";
    context.textAlign = "center";
    context.textBaseline = "middle";
    return context;
  }

  function traceCircle(context, x, y, radius) {
    context.beginPath();
    context.arc(x, y, radius, 0, 2 * Math.PI);
  }

  function getJetColour(jet, scale) {
    if (!scale) return getClass(jet).colour;
    if (scale.values[jet] === null) return MISSING_VALUE_COLOUR;
    const [low, high] = scale.limits;
    const fraction = clampValue((scale.values[jet] - low) / (high - low), 0, 1);
    return scale.colours[Math.round(fraction * (scale.colours.length - 1))];
  }

  function drawDots() {
    const width = mapCanvas.clientWidth;
    const pixelsPerUnit = getPixelsPerUnit();
    const scale = getColourScale();
    const context = resetCanvas(dotLayer, width, width * aspectRatio);
    const colours = jets.map((jet) =>
      isVisible(jet) ? getJetColour(jet, scale) : MISSING_VALUE_COLOUR,
    );
    const dotScale = 0.65 * width * camera.zoom ** 0.4;
    context.globalAlpha = 0.85;
    for (const isBackground of [true, false]) {
      for (const jet of jets) {
        if ((colours[jet] === MISSING_VALUE_COLOUR) !== isBackground) continue;
        context.fillStyle = colours[jet];
        const radius = data.dotSizes[jet] * dotScale * (isBackground ? 0.4 : 1);
        traceCircle(context, ...projectJet(jet, width, pixelsPerUnit), radius);
        context.fill();
      }
    }
    context.globalAlpha = 1;
    if (medoidCheckbox.checked) {
      for (const [rank, jet] of data.medoids.entries()) {
        const [x, y] = projectJet(jet, width, pixelsPerUnit);
        context.fillStyle = TEXT_COLOUR;
        traceCircle(context, x, y, BADGE_RADIUS);
        context.fill();
        context.fillStyle = "white";
        context.fillText(rank + 1, x, y + 0.5);
      }
    }
    drawMap();
  }

  // Copy `dotLayer` to the page, and draw a ring around `displayedJet`.
  function drawMap() {
    const width = mapCanvas.clientWidth;
    const context = resetCanvas(mapCanvas, width, width * aspectRatio);
    if (!width) return;
    context.drawImage(dotLayer, 0, 0, width, width * aspectRatio);
    traceCircle(context, ...projectJet(displayedJet, width, getPixelsPerUnit()), 12);
    for (const [strokeStyle, lineWidth] of [["white", 5], [TEXT_COLOUR, 2]]) {
      Object.assign(context, { strokeStyle, lineWidth }).stroke();
    }
  }

  function drawThumbnail(jet) {
    const size = jetCanvas.clientWidth;
    const context = resetCanvas(jetCanvas, size, size);
    const halfSize = size / 2 - 18;
    const [x, y] = [size / 2, halfSize + 2];
    const { isRound, maxY } = data.viewport;
    if (isRound) traceCircle(context, x, y, halfSize);
    else context.rect(x - halfSize, y - halfSize, 2 * halfSize, 2 * halfSize);
    context.fillStyle = THUMBNAIL_BACKGROUND;
    context.fill();
    context.fillStyle = MUTED_COLOUR;
    const extent = isRound ? `radius ${maxY}` : `|y| < ${maxY}, |φ| < π`;
    context.fillText(`y →   φ ↑   ${extent}`, x, size - 18);

    context.fillStyle = getClass(jet).colour;
    context.globalAlpha = 0.7;
    for (let start = byteOffsets[jet]; start < byteOffsets[jet + 1]; start += BYTES_PER_PARTICLE) {
      const [rapidity, phi, sqrtPt] = particleBytes.subarray(start, start + BYTES_PER_PARTICLE);
      const dotX = x + halfSize * (rapidity / 127 - 1);
      const dotY = y - halfSize * (phi / 127 - 1);
      traceCircle(context, dotX, dotY, Math.max(1.2, (MAX_DOT_RADIUS * halfSize * sqrtPt) / 255));
      context.fill();
    }
  }

  function renderDetails(jet) {
    const body = getElement("details").tBodies[0];
    const addRow = (title, text, isSelected = false) => {
      const row = appendElement("tr", body);
      appendElement("th", row, title);
      appendElement("td", row, text);
      row.classList.toggle("selected", isSelected);
    };
    body.replaceChildren();
    const selectedScale = getColourScale();
    addRow("class", getClass(jet).title, !selectedScale);
    const rank = data.medoids.indexOf(jet);
    if (rank >= 0) addRow("medoid", rank + 1);
    for (const scale of data.colourScales) {
      addRow(scale.title, formatValue(scale.values[jet]), scale === selectedScale);
    }
    for (const { title, texts, indices } of data.textColumns) {
      addRow(title, texts[indices[jet]] || "–");
    }
  }

  function displayJet(jet) {
    displayedJet = jet;
    drawMap();
    drawThumbnail(jet);
    renderDetails(jet);
  }

  function selectJet(jet) {
    selectedJet = jet;
    displayJet(jet);
  }

  function renderLegend() {
    const legend = getElement("legend");
    const scale = getColourScale();
    legend.replaceChildren();
    if (scale) {
      appendElement("div", legend).style.background = `linear-gradient(to right, ${scale.colours})`;
      const tickRow = appendElement("div", legend);
      const [low, high] = scale.limits;
      for (const value of [low, (low + high) / 2, high]) {
        appendElement("span", tickRow, formatValue(value));
      }
    }
    if (data.classes.length < 2) return;
    for (const [index, { title, colour }] of data.classes.entries()) {
      const button = appendElement("button", legend);
      if (!scale) appendElement("i", button).style.background = colour;
      appendElement("span", button, title);
      button.title = title;
      button.ariaPressed = classFilter === index;
      button.onclick = () => {
        classFilter = classFilter === index ? null : index;
        for (const otherButton of legend.querySelectorAll("button")) {
          otherButton.ariaPressed = otherButton === button && classFilter !== null;
        }
        drawDots();
      };
    }
  }

  // Return the medoid or the visible jet under the pointer, or else `selectedJet`.
  function findJetAtPointer({ offsetX, offsetY }) {
    const width = mapCanvas.clientWidth;
    const pixelsPerUnit = getPixelsPerUnit();
    const findNearest = (candidates, maxDistance) => {
      let nearestJet = null;
      let minDistance = maxDistance;
      for (const jet of candidates) {
        const [x, y] = projectJet(jet, width, pixelsPerUnit);
        const distance = Math.hypot(x - offsetX, y - offsetY);
        if (distance < minDistance) {
          nearestJet = jet;
          minDistance = distance;
        }
      }
      return nearestJet;
    };
    const medoid = medoidCheckbox.checked ? findNearest(data.medoids, BADGE_RADIUS) : null;
    return medoid ?? findNearest(jets.filter(isVisible), HOVER_RADIUS) ?? selectedJet;
  }

  // Zoom around the point that is (deltaX, deltaY) pixels from the centre of the canvas.
  function zoomCamera(factor, deltaX = 0, deltaY = 0) {
    const previousPixelsPerUnit = getPixelsPerUnit();
    camera.zoom = clampValue(camera.zoom * factor, 1, MAX_ZOOM);
    const shiftPerPixel = 1 / previousPixelsPerUnit - 1 / getPixelsPerUnit();
    camera.x += deltaX * shiftPerPixel;
    camera.y -= deltaY * shiftPerPixel;
    drawDots();
  }

  mapCanvas.onpointerdown = (event) => {
    drag = { camera: { ...camera }, startX: event.clientX, startY: event.clientY, hasMoved: false };
    mapCanvas.setPointerCapture(event.pointerId);
  };
  mapCanvas.onpointermove = (event) => {
    if (!drag) return displayJet(findJetAtPointer(event));
    const deltaX = event.clientX - drag.startX;
    const deltaY = event.clientY - drag.startY;
    drag.hasMoved ||= Math.hypot(deltaX, deltaY) > DRAG_THRESHOLD;
    if (!drag.hasMoved) return;
    camera.x = drag.camera.x - deltaX / getPixelsPerUnit();
    camera.y = drag.camera.y + deltaY / getPixelsPerUnit();
    drawDots();
  };
  mapCanvas.onpointerup = (event) => {
    if (drag && !drag.hasMoved) selectJet(findJetAtPointer(event));
    drag = null;
  };
  mapCanvas.onpointercancel = () => (drag = null);
  mapCanvas.onpointerleave = () => displayJet(selectedJet);
  mapCanvas.onwheel = (event) => {
    if (!event.ctrlKey && !event.metaKey) return; // without a modifier, the page scrolls
    event.preventDefault();
    const halfWidth = mapCanvas.clientWidth / 2;
    const factor = Math.exp(-clampValue(event.deltaY, -30, 30) / 100);
    zoomCamera(factor, event.offsetX - halfWidth, event.offsetY - halfWidth * aspectRatio);
  };
  mapCanvas.onkeydown = (event) => {
    const step = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    if (!step) return;
    const visibleJets = jets.filter(isVisible);
    selectJet(visibleJets.at((visibleJets.indexOf(selectedJet) + step) % visibleJets.length));
  };
  getElement("zoom-in").onclick = () => zoomCamera(ZOOM_STEP);
  getElement("zoom-out").onclick = () => zoomCamera(1 / ZOOM_STEP);
  getElement("reset").onclick = () => {
    camera = createDefaultCamera();
    drawDots();
  };
  medoidCheckbox.onchange = drawDots;
  medoidCheckbox.parentElement.hidden = !data.medoids.length;
  colourMenu.onchange = () => {
    renderLegend();
    drawDots();
    displayJet(displayedJet);
  };

  if (data.classes.length > 1 || !data.colourScales.length) {
    colourMenu.add(new Option("class", "class"));
  }
  data.colourScales.forEach(({ title }, index) => colourMenu.add(new Option(title, index)));
  mapCanvas.style.aspectRatio = 1 / aspectRatio;
  colourMenu.onchange();
  new ResizeObserver(drawDots).observe(getElement("left"));
})();
