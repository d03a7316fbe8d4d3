// The instructions of a function, block by block.

import {h} from './dom.js';
import {chainOf, placeText} from './listing.js';
import {amount, amountText, count, greatest, shade, share} from './numbers.js';
import {viewLink} from './state.js';

const ROWS_DRAWN_AT_ONCE = 1500;

export function blockLink(fn, block) {
  return viewLink('function', {fn: fn.index, at: block.rows[0].address});
}

function targetLink(fn, code, [name, , block, other]) {
  if (block !== null) return h('a', {href: blockLink(fn, code.blocks[block]), tabindex: -1}, name);
  if (other === null) return name;
  return h('a', {href: viewLink('function', {fn: other}), tabindex: -1, title: name}, name);
}

function assemblyRow(fn, code, row, hottest) {
  const remark = [
    row.targets.length === 1 ? targetLink(fn, code, row.targets[0]) : row.reference,
    row.taken !== null && Number(row.runs) > 0 && ` taken ${share(row.taken, row.runs)}`,
    row.withCalls &&
      [' ', h('b', {}, amount(row.withCalls.value, code.callMetric, row.withCalls.isExact)), ' inclusive'],
  ];
  const chain = chainOf(row.place).map(at => placeText(code, at) + (at.inlined ? ` in ${at.inlined}` : ''));
  const where = h(chain.length > 1 ? 'span.where.inlined' : 'span.where',
    {title: chain.join('\ninlined at ')}, placeText(code, row.place));
  const element = h('.row', {style: shade(row.value, hottest), 'data-at': row.address},
    h('span.count', {}, Number(row.value) > 0 && amountText(row.value, code.metric)),
    h('span.address', {}, row.address),
    h('span.text', {}, h('b', {}, row.mnemonic.padEnd(7)), ` ${row.operands}`, h('span.remark', {}, remark)),
    where);
  const targets = row.targets.length < 2 ? [] : row.targets.map(target =>
    h('.target', {'data-at': row.address},
      h('span.count', {}, count(target[1])), h('span.address', {}, share(target[1], row.runs)),
      h('span.text', {}, '→ ', targetLink(fn, code, target))));
  return [element, ...targets];
}

function blockLabel(code, block) {
  const weight = Number(block.runs) > 0 ? `${share(block.value, code.total)} of the function` : 'never ran';
  return h('.label', {}, h('b', {}, `B${block.index}`),
    block.isLoopHeader && h('span.badge', {}, `loop, depth ${block.loopDepth}`), h('span.quiet', {}, weight));
}

function emptyBlock(block) {
  const lines = block.rows.reduce((total, {targets}) => total + 1 + (targets.length > 1 ? targets.length : 0), 1);
  const style = `--loops:${Math.min(block.loopDepth, 4)};--lines:${lines}`;
  return h(Number(block.runs) > 0 ? '.block' : '.block.cold', {style, 'data-block': block.index});
}

// The pane, with `elementOf(row)` and `select(rows)`. Drawing a large function whole would take seconds, so its blocks
// stay empty, at their full height, until they come near the window.
export function assemblyPane(fn, code) {
  const hottest = greatest(code.rows.map(row => row.value));
  const blocks = code.blocks.map(emptyBlock);
  const pane = h('.scroller.assembly', {'aria-label': 'Assembly', 'data-scroll': 'assembly'}, blocks);
  const elements = new Map();
  let selected = new Set();

  const fill = block => {
    if (blocks[block.index].firstChild) return;
    blocks[block.index].append(blockLabel(code, block));
    for (const row of block.rows) {
      const [element, ...targets] = assemblyRow(fn, code, row, hottest);
      elements.set(row, element);
      element.classList.toggle('selected', selected.has(row));
      blocks[block.index].append(element, ...targets);
    }
  };
  if (code.rows.length <= ROWS_DRAWN_AT_ONCE) {
    code.blocks.forEach(fill);
  } else {
    const observer = new IntersectionObserver(entries => {
      for (const {target} of entries.filter(entry => entry.isIntersecting)) fill(code.blocks[target.dataset.block]);
    }, {root: pane, rootMargin: '100% 0px'});
    for (const block of blocks) observer.observe(block);
  }

  return {
    pane,
    elementOf(row) {
      fill(code.blocks[row.block]);
      return elements.get(row);
    },
    select(rows) {
      selected = new Set(rows);
      for (const [row, element] of elements) element.classList.toggle('selected', selected.has(row));
    },
  };
}
