// Source beside assembly. Choosing a line on one side marks what belongs to it on the other.

import {arrowKeys, baseName, h} from './dom.js';
import {count, greatest, shade, share} from './numbers.js';
import {embedded, remember, viewLink} from './state.js';

// A function's listing with its rows as objects; null if the page does not hold it.
export function readCode(run, fn) {
  const code = embedded(`code-${run.side}-${fn.index}`);
  if (!code || code.text) return code;
  const places = [];
  for (const [file, line, inlined, caller] of code.places) places.push({file, line, inlined, caller: places[caller]});
  const rows = code.rows.map(([address, mnemonic, operands, place, reference, targets = [], taken = null]) =>
    ({address, mnemonic, operands, place: places[place], reference, targets, taken}));
  const blocks = code.blocks.map(([first, end, runs, loopDepth, isLoopHeader, successors], index) =>
    ({index, first, end, runs, loopDepth, isLoopHeader, successors, cost: Number(runs) * (end - first)}));
  return {...code, rows, blocks};
}

// Innermost first.
function chainOf(place) {
  return place ? [place, ...chainOf(place.caller)] : [];
}

export function placeText(code, place) {
  return place && place.file !== null && place.line > 0 ? `${baseName(code.files[place.file].path)}:${place.line}` : '';
}

function lineId(place) {
  return `${place.file}:${place.line}`;
}

function hottestBlock(code) {
  return code.blocks.reduce((best, block) => (block.cost > best.cost ? block : best));
}

function targetLink(run, fn, [name, , block, other]) {
  if (block !== null) return h('a', {href: viewLink(run, 'function', {fn: fn.index, block}), tabindex: -1}, name);
  if (other === null) return name;
  return h('a', {href: viewLink(run, 'function', {fn: other}), tabindex: -1, title: name}, name);
}

function assemblyRow(run, fn, code, row, block, hottest) {
  const ran = Number(block.runs) > 0;
  const remark = [
    row.targets.length === 1 ? targetLink(run, fn, row.targets[0]) : row.reference,
    row.taken !== null && ran && ` taken ${share(row.taken, block.runs)}`,
  ];
  const chain = chainOf(row.place).map(at => placeText(code, at) + (at.inlined ? ` in ${at.inlined}` : ''));
  const where = h(chain.length > 1 ? 'span.where.inlined' : 'span.where',
    {title: chain.join('\ninlined at ')}, placeText(code, row.place));
  const element = h('.row', {style: shade(block.runs, hottest)},
    h('span.count', {}, ran && count(block.runs)),
    h('span.address', {}, row.address),
    h('span.text', {}, h('b', {}, row.mnemonic.padEnd(7)), ` ${row.operands}`, h('span.remark', {}, remark)),
    where);
  const targets = row.targets.length < 2 ? [] : row.targets.map(target =>
    h('.target', {}, h('span.count', {}, count(target[1])), h('span.address', {}, share(target[1], block.runs)),
      h('span.text', {}, '→ ', targetLink(run, fn, target))));
  return [element, targets];
}

function assemblyBlocks(run, fn, code, rowOfElement) {
  const hottest = greatest(code.blocks.map(block => block.runs));
  return code.blocks.map(block => {
    const rows = code.rows.slice(block.first, block.end).map(row => {
      const parts = assemblyRow(run, fn, code, row, block, hottest);
      rowOfElement.set(parts[0], row);
      return parts;
    });
    const cost = BigInt(block.runs) * BigInt(block.end - block.first);
    const label = h('.label', {}, h('b', {}, `B${block.index}`),
      block.isLoopHeader && h('span.badge', {}, `loop, depth ${block.loopDepth}`),
      h('span.quiet', {}, cost > 0 ? `${share(cost, code.instructions)} of the function` : 'never ran'));
    const lines = rows.flat(Infinity).length + 1;
    const style = `--loops:${Math.min(block.loopDepth, 4)};--lines:${lines}`;
    return h(cost > 0 ? '.block' : '.block.cold', {style, 'data-block': block.index}, label, rows);
  });
}

function sourceFiles(code) {
  const hottest = greatest(code.files.flatMap(file => file.lines.map(line => line[2])));
  return code.files.map((file, index) => h('.file', {},
    h('h3', {title: file.path}, baseName(file.path), ' ', h('span.quiet', {}, index > 0 ? 'inlined' : file.path)),
    file.lines.map(([number, text, inclusive, own], i) => {
      const hasCode = inclusive !== undefined;
      const kind = hasCode ? `.line.code${Number(inclusive) > 0 ? '' : '.cold'}` : '.line';
      const title = inclusive !== own && `${count(own)} of its own, the rest in inlined calls`;
      return [
        i > 0 && file.lines[i - 1][0] + 1 !== number && h('.gap'),
        h(kind, {style: shade(inclusive, hottest), 'data-line': `${index}:${number}`},
          h('span.count', {title}, hasCode && count(inclusive)),
          h('span.address', {}, `${number}`),
          h('span.text', {}, text)),
      ];
    })));
}

function centre(element) {
  if (!element) return;
  const pane = element.closest('.scroller');
  const [inner, outer] = [element.getBoundingClientRect(), pane.getBoundingClientRect()];
  const isInSight = inner.top > outer.top + 40 && inner.top < outer.bottom - 40;
  if (!isInSight) pane.scrollTop += inner.top - outer.top - outer.height / 3;
}

function markOnly(pane, elements) {
  for (const element of pane.querySelectorAll('.selected')) element.classList.remove('selected');
  for (const element of elements) element.classList.add('selected');
}

function onChoice(pane, selector, choose) {
  const handle = event => {
    const item = event.target.closest(selector);
    if (item) choose(item);
  };
  pane.addEventListener('click', handle);
  pane.addEventListener('focusin', handle);
  return arrowKeys(pane, selector);
}

export function codePanes(run, fn, code, state) {
  const rowOfElement = new Map();
  const source = h('.scroller.source', {'aria-label': 'Source'}, sourceFiles(code));
  const assembly = h('.scroller.assembly', {'aria-label': 'Assembly'}, assemblyBlocks(run, fn, code, rowOfElement));
  const lineElement = id => [...source.querySelectorAll('.code')].find(line => line.dataset.line === id);

  const chooseRow = element => {
    const lines = chainOf(rowOfElement.get(element).place).map(place => lineElement(lineId(place))).filter(Boolean);
    markOnly(assembly, [element]);
    markOnly(source, lines);
    centre(lines[lines.length - 1]);
  };
  const chooseLine = element => {
    const belongs = row => chainOf(row.place).some(place => lineId(place) === element.dataset.line);
    const rows = [...rowOfElement].filter(([, row]) => belongs(row)).map(([rowElement]) => rowElement);
    markOnly(source, [element]);
    markOnly(assembly, rows);
    centre(rows.find(row => !row.closest('.cold')) || rows[0]);
    remember({line: element.dataset.line, block: null});
  };
  onChoice(source, '.code', chooseLine);
  onChoice(assembly, '.row', chooseRow);
  assembly.addEventListener('keydown', event => {
    const link = event.key === 'Enter' && event.target.matches('.row') && event.target.querySelector('a');
    if (link) link.click();
  });

  const pane = (title, unit, body) => h('section.pane', {}, h('h2', {}, title, h('span.quiet', {}, unit)), body);
  const hasSource = code.files.length > 0;
  const panes = h('.panes', {style: `--digits:${Math.max(count(code.instructions).length, 5)}`},
    hasSource && pane('Source', 'instructions by line', source),
    pane('Assembly', `times run${hasSource ? '' : '; for source, build with -g or install the debug info'}`, assembly));

  // Scrolling needs the panes to be on the page.
  queueMicrotask(() => {
    const line = lineElement(state.line);
    const first = assembly.children[(code.blocks[state.block] || hottestBlock(code)).index].querySelector('.row');
    if (line) chooseLine(line);
    else chooseRow(first);
    centre(line || first);
    if (state.block !== undefined) {
      first.tabIndex = -1;
      first.focus({preventScroll: true});
    }
  });
  return panes;
}
