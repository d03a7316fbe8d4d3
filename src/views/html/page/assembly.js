// The instructions of a function, block by block.

import {h} from './dom.js';
import {chainOf, placeText} from './listing.js';
import {amount, amountText, count, greatest, shade, share} from './numbers.js';
import {viewLink} from './state.js';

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

export function assemblyBlocks(fn, code) {
  const hottest = greatest(code.rows.map(row => row.value));
  return code.blocks.map(block => {
    const rows = block.rows.flatMap(row => assemblyRow(fn, code, row, hottest));
    const ran = Number(block.runs) > 0;
    const label = h('.label', {}, h('b', {}, `B${block.index}`),
      block.isLoopHeader && h('span.badge', {}, `loop, depth ${block.loopDepth}`),
      h('span.quiet', {}, ran ? `${share(block.value, code.total)} of the function` : 'never ran'));
    const style = `--loops:${Math.min(block.loopDepth, 4)};--lines:${rows.length + 1}`;
    return h(ran ? '.block' : '.block.cold', {style}, label, rows);
  });
}
