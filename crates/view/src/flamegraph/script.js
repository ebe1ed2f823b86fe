// Draws the part of the graph that is in view, from the data that `data.rs` describes.
// Names reach the page only through `textContent`.
(() => {
  'use strict';
  const HTML = 'http://www.w3.org/1999/xhtml';
  const svg = document.getElementById('boxes').ownerSVGElement;
  const json = Array.from(svg.querySelectorAll('metadata'), piece => piece.textContent).join('');
  const { about, texts, captions, labels, runs } = JSON.parse(json);
  const { margin, headerHeight, rowHeight, padding } = about;
  const KEYS = `click, Enter   zoom to a box
arrows         choose a box
Backspace      zoom out a level
/, Ctrl-F      search, by text or regular expression
n, N           zoom to the next or last of the widest matches
Esc            end the search, and then the zoom
t              light or dark`;

  // A box is an index in these arrays. Box 0 is the whole, and the boxes below `b` are those up to `end[b]`.
  const FIRST_LABEL = 8;
  const count = runs.reduce((sum, run) => sum + run.length - FIRST_LABEL, 1);
  const [depth, parent, end, label, paint] = Array.from({ length: 5 }, () => new Int32Array(count));
  const [start, total, samples, base, own, ownBase] = Array.from({ length: 6 }, () => new Float64Array(count));
  const captionOf = box => labels[3 * label[box]];
  const captionText = (box, field) => texts[captions[5 * captionOf(box) + field]];
  const categoryOf = box => captions[5 * captionOf(box) + 3];
  const nameOf = box => (box ? captionText(box, 0) : 'all');

  function unpack() {
    [total[0], samples[0], base[0], paint[0]] = [about.total, about.samples, about.base, about.rootPaint];
    const open = [0], edges = [0];
    let box = 0;
    for (const run of runs) {
      const left = edges[run[0]] + run[1];
      for (let index = FIRST_LABEL, level = run[0]; index < run.length; index++, level++) {
        box++;
        depth[box] = level + 1, parent[box] = open[level], label[box] = run[index];
        start[box] = left, total[box] = run[2], samples[box] = run[3], base[box] = run[4];
        paint[box] = run[7] < 0 ? categoryOf(box) : run[7];
        open[level + 1] = box, edges[level] = left + run[2], edges[level + 1] = left;
      }
      own[box] = run[5], ownBase[box] = run[6];
    }
    for (; box >= 0; box--) {
      end[box] ||= box + 1;
      end[parent[box]] ||= end[box];
    }
  }

  function add(to, tag, attributes, text, namespace = svg.namespaceURI) {
    const element = document.createElementNS(namespace, tag);
    for (const name in attributes) element.setAttribute(name, attributes[name]);
    if (text) element.textContent = text;
    return to.appendChild(element);
  }

  const [boxes, header] = ['boxes', 'header'].map(id => document.getElementById(id));
  const cursor = svg.insertBefore(add(svg, 'rect', { id: 'cursor', height: rowHeight - 1 }), header);
  const overlay = add(svg, 'foreignObject', { id: 'overlay', width: '100%' });
  const addHtml = (to, tag, attributes, text) => add(to, tag, attributes, text, HTML);
  const [tools, status, tip] = ['tools', 'status', 'tip'].map(id => addHtml(overlay, 'div', { id }));
  const field = addHtml(tools, 'input', { id: 'search', placeholder: 'Search (/)', 'aria-label': 'Search', size: 28 });
  const button = (text, action) => Object.assign(addHtml(tools, 'button', {}, text), { onclick: action });
  const reset = button('Reset zoom', () => zoomTo(0));
  button('Theme', switchTheme);
  button('Keys', showKeys);

  let zoom = 0, chosen = -1, characterWidth;
  // By caption, whether it matches the search; and the matches that have none above them, widest first.
  let matches = null, outermost = [];
  // By depth, the boxes in view, from left to right.
  let rows = [];

  const fullWidth = () => Math.max(svg.getBoundingClientRect().width - 2 * margin, 1);
  const topOf = box => headerHeight + depth[box] * rowHeight;
  const isMatch = box => box > 0 && matches?.[captionOf(box)];
  function extent(box, width) {
    if (depth[box] <= depth[zoom]) return [margin, width];
    return [margin + (start[box] - start[zoom]) * width / total[zoom], total[box] * width / total[zoom]];
  }

  // As in `stem.rs`.
  function fitted(box, room) {
    if (nameOf(box).length <= room) return nameOf(box);
    const stem = Array.from(captionText(box, 1)), own = stem.slice(stem.length - captions[5 * captionOf(box) + 4]);
    if (stem.length <= room) return stem.join('');
    if (own.length < room) return `…${stem.slice(1 - room).join('')}`;
    return own.length === room ? own.join('') : `${own.slice(0, room - 1).join('')}…`;
  }

  function draw() {
    const width = fullWidth(), shapes = document.createDocumentFragment(), paths = {};
    rows = [];
    const drawBox = box => {
      const [x, wide] = extent(box, width), y = topOf(box), inked = wide - Math.min(wide / 4, 1);
      const color = isMatch(box) ? 'match' : `c${paint[box]}`, room = Math.floor((wide - 2 * padding) / characterWidth);
      (rows[depth[box]] ??= []).push(box);
      if (room < about.shortestLabel) {
        const across = inked.toFixed(2);
        (paths[color] ??= []).push(`M${x.toFixed(2)} ${y}h${across}v${rowHeight - 1}h-${across}z`);
        return;
      }
      add(shapes, 'rect', { class: box < zoom ? `${color} above` : color, x, y, width: inked, height: rowHeight - 1 });
      add(shapes, 'text', { x: x + padding, y: y + 12 }, fitted(box, room));
    };
    const above = [];
    for (let box = zoom; box > 0;) above.push(box = parent[box]);
    above.reverse().forEach(drawBox);
    const least = about.narrowestDrawn * total[zoom] / width;
    for (let box = zoom; box < end[zoom];) {
      if (total[box] >= least) drawBox(box++);
      else box = end[box];
    }
    for (const color in paths) add(shapes, 'path', { class: color, d: paths[color].join('') });
    boxes.replaceChildren(shapes);
    svg.setAttribute('height', Math.max(headerHeight + rows.length * rowHeight + margin, innerHeight));
    reset.disabled = zoom === 0;
    showStatus();
    choose(-1);
    followScroll();
  }

  function followScroll() {
    const top = Math.max(-svg.getBoundingClientRect().top, 0);
    header.setAttribute('transform', `translate(0 ${top})`);
    overlay.setAttribute('y', top);
    overlay.setAttribute('height', innerHeight);
  }

  function zoomTo(box) {
    zoom = box;
    draw();
    reveal(box);
  }

  function reveal(box) {
    const top = svg.getBoundingClientRect().top + topOf(box);
    if (top < headerHeight || top > innerHeight - 2 * rowHeight) scrollBy(0, top - innerHeight / 3);
    followScroll();
  }

  const percent = (part, whole) => `${(100 * part / (whole || 1)).toFixed(2)}%`;
  function amount(period) {
    if (!about.isTime) return period.toLocaleString('en');
    return period >= 1e9 ? `${(period / 1e9).toFixed(2)} s` : `${(period / 1e6).toFixed(2)} ms`;
  }

  function costText(period, before) {
    const now = `${amount(period)} (${percent(period, about.total)})`;
    if (about.base === null) return now;
    const change = 100 * (period / about.total - before / (about.base || 1));
    return `${now}, was ${amount(before)} (${percent(before, about.base)}): ${change < 0 ? '' : '+'}${change.toFixed(2)}%`;
  }

  function details(box) {
    const [file, line] = [texts[labels[3 * label[box] + 1]], labels[3 * label[box] + 2]];
    const origin = [about.categories[categoryOf(box)], captionText(box, 2)].filter(Boolean).join(', ');
    return [
      box && origin,
      box && (line ? `${file}:${line}` : file),
      `total ${costText(total[box], base[box])}`,
      `self  ${costText(own[box], ownBase[box])}`,
      zoom && box > zoom && `${percent(total[box], total[zoom])} of the zoomed box`,
      samples[box] && `${samples[box].toLocaleString('en')} sample${samples[box] === 1 ? '' : 's'}`,
    ].filter(Boolean).join('\n');
  }

  function showTip(heading, text, x, y) {
    tip.replaceChildren();
    addHtml(tip, 'b', {}, heading);
    tip.append(text);
    Object.assign(tip.style, { display: 'block', left: 0, top: 0 });
    const { offsetWidth, offsetHeight } = tip;
    tip.style.left = `${Math.max(Math.min(x + 12, fullWidth() + margin - offsetWidth), 0)}px`;
    tip.style.top = `${y + 20 + offsetHeight > innerHeight ? Math.max(y - 10 - offsetHeight, 0) : y + 20}px`;
  }

  function showKeys() {
    showTip('Keys', KEYS, fullWidth(), 20);
  }

  // Outlines a box, or with -1 none, and describes it at a distance from the left.
  function choose(box, tipX) {
    chosen = box;
    tip.style.display = cursor.style.display = 'none';
    svg.style.cursor = box < 0 ? '' : 'pointer';
    if (box < 0) return;
    const [x, width] = extent(box, fullWidth());
    Object.entries({ x, y: topOf(box), width }).forEach(([name, value]) => cursor.setAttribute(name, value));
    cursor.style.display = '';
    showTip(nameOf(box), details(box), tipX ?? x, topOf(box) + 6 - overlay.getAttribute('y'));
  }

  function boxAt(event) {
    const { left, top } = svg.getBoundingClientRect(), width = fullWidth();
    const [x, y] = [event.clientX - left, event.clientY - top];
    if (y - overlay.getAttribute('y') < headerHeight) return -1;
    const holds = box => {
      const [from, wide] = extent(box, width);
      return x >= from && x < from + wide;
    };
    return rows[Math.floor((y - headerHeight) / rowHeight)]?.find(holds) ?? -1;
  }

  // The matches at or below a box that have no other match above them there. Each stack passes through one at most.
  function matchesIn(top) {
    const found = [];
    for (let box = top; box < end[top];) {
      if (isMatch(box)) found.push(box), box = end[box];
      else box++;
    }
    return found;
  }

  function search() {
    // Letter case counts only in a search that has capitals. Names are full of brackets, so plain text matches too.
    const text = field.value, isExact = text !== text.toLowerCase();
    let pattern = null;
    try {
      pattern = new RegExp(text, isExact ? '' : 'i');
    } catch {
      // It is plain text only.
    }
    const test = name => (isExact ? name : name.toLowerCase()).includes(text) || pattern?.test(name);
    matches = text ? Array.from({ length: captions.length / 5 }, (_, index) => test(texts[captions[5 * index]])) : null;
    outermost = matchesIn(0).sort((a, b) => total[b] - total[a]);
    draw();
  }

  function showStatus() {
    const sum = found => found.reduce((period, box) => period + total[box], 0);
    const matched = sum(outermost), bound = about.isWhole ? '' : 'at least ';
    const inZoom = zoom ? `, ${percent(sum(matchesIn(zoom)), total[zoom])} of the zoomed box` : '';
    status.textContent = matches ? `Matched: ${bound}${percent(matched, about.total)} (${amount(matched)})${inZoom}` : '';
  }

  function zoomToMatch(step) {
    const index = outermost.indexOf(zoom);
    if (outermost.length) zoomTo(outermost.at(index < 0 ? Math.min(step, 0) : (index + step) % outermost.length));
  }

  function move(find) {
    const box = chosen < 0 ? zoom : find(rows[depth[chosen]], rows[depth[chosen] + 1] ?? []) ?? chosen;
    reveal(box);
    choose(box);
  }

  function zoomToChosen() {
    if (chosen >= 0) zoomTo(chosen);
    choose(zoom);
  }

  function onClick(event) {
    const box = boxAt(event);
    if (box >= 0) zoomTo(box);
  }

  function switchTheme() {
    const dark = Array.from(svg.querySelector('style').sheet.cssRules).at(-1).media;
    dark.mediaText = matchMedia(dark.mediaText).matches ? 'not all' : 'all';
  }

  function escape() {
    if (!field.value) return zoomTo(0);
    field.value = '';
    search();
  }

  const widest = found => found.sort((a, b) => total[b] - total[a])[0];
  const actions = {
    '/': () => (field.focus(), field.select()),
    '?': showKeys,
    t: switchTheme,
    n: () => zoomToMatch(1),
    N: () => zoomToMatch(-1),
    Escape: escape,
    Enter: zoomToChosen,
    Backspace: () => zoomTo(parent[zoom]),
    ArrowUp: () => move(() => parent[chosen]),
    ArrowDown: () => move((_, below) => widest(below.filter(box => parent[box] === chosen))),
    ArrowLeft: () => move(row => row[row.indexOf(chosen) - 1]),
    ArrowRight: () => move(row => row[row.indexOf(chosen) + 1]),
  };

  function onKey(event) {
    const isCommand = event.ctrlKey || event.metaKey || event.altKey;
    const key = !isCommand ? event.key : event.key === 'f' && !event.altKey ? '/' : '';
    if (event.target === field && !isCommand) {
      if (key !== 'Enter' && key !== 'Escape') return;
      field.blur();
      if (key === 'Enter') return;
    }
    if (!Object.hasOwn(actions, key) || key === 'Enter' && tools.contains(event.target)) return;
    event.preventDefault();
    actions[key]();
  }

  unpack();
  const ruler = add(boxes, 'text', {}, '0123456789');
  // The plain picture goes before anything is measured, so that it is never laid out.
  boxes.replaceChildren(ruler);
  svg.removeAttribute('viewBox');
  svg.setAttribute('width', '100%');
  characterWidth = ruler.getComputedTextLength() / 10;
  // With a scroll bar that comes and goes, so would the width that the boxes were laid out for.
  svg.style.overflowY = 'scroll';
  draw();
  field.addEventListener('input', search);
  addEventListener('keydown', onKey);
  addEventListener('resize', draw);
  addEventListener('scroll', followScroll);
  svg.addEventListener('mousemove', event => tools.contains(event.target) || choose(boxAt(event), event.clientX));
  svg.addEventListener('mouseleave', () => choose(-1));
  svg.addEventListener('click', onClick);
})();
