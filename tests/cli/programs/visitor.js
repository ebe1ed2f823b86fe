// Uses a flame graph as a person would, and logs what it then shows. `plain` holds the labels from before its script ran.
const log = [];
try {
  const labels = () => Array.from(document.querySelectorAll('#boxes text'));
  const shown = () => labels().map(label => label.textContent).join(' ');
  const box = name => labels().find(label => label.textContent.includes(name)).previousSibling;
  const point = (type, name) => {
    const { x, y, width } = box(name).getBoundingClientRect(), at = { clientX: x + width / 2, clientY: y + 5 };
    document.elementFromPoint(at.clientX, at.clientY).dispatchEvent(new MouseEvent(type, { ...at, bubbles: true }));
  };
  const press = (...keys) => keys.forEach(key => {
    (document.activeElement ?? document).dispatchEvent(new KeyboardEvent('keydown', { key, bubbles: true }));
  });
  const search = text => {
    press('/');
    document.activeElement.value = text;
    document.activeElement.dispatchEvent(new Event('input'));
    press('Enter');
    log.push(`search ${text}: ${document.getElementById('status').textContent}`);
  };

  log.push(`plain: ${plain.join(' ')}`, `drawn: ${shown()}`);
  point('mousemove', 'script');
  const tip = document.getElementById('tip');
  log.push(`tip: ${tip.innerText.replaceAll('\n', ' | ')}`, `markup in the tip: ${tip.firstChild.childElementCount}`);
  point('click', 'script');
  const width = name => box(name).getBoundingClientRect().width;
  log.push(`zoomed: ${shown()}`, `step fills ${Math.round(100 * width('step') / width('all'))}%`);
  search('STEP');
  search('^(walk|ste.)$');
  log.push(`marked: ${Array.from(document.querySelectorAll('rect.match + text'), label => label.textContent)}`);
  ['<b>&"', 'rare(', 'rare'].forEach(search);
  press('n');
  log.push(`next match: ${shown()}`);
  press('Escape', 'Escape');
  log.push(`escaped: ${shown()}`);
  press('ArrowDown', 'ArrowDown', 'ArrowDown', 'ArrowDown', 'ArrowRight', 'Enter');
  log.push(`by keys: ${shown()}`);
  const paper = () => getComputedStyle(document.querySelector('.paper')).fill;
  log.push(`themes: ${new Set([paper(), (press('t'), paper()), (press('t'), paper())]).size}`);
} catch (error) {
  log.push(error.stack);
}
const report = document.createElementNS(document.documentElement.namespaceURI, 'desc');
report.id = 'log';
report.textContent = log.join('\n');
document.documentElement.append(report);
