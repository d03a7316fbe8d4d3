// A count is a number, or a string of digits where a number would be rounded.

import {h} from './dom.js';

const GROUPED = new Intl.NumberFormat('en-US');

export function count(value) {
  return GROUPED.format(BigInt(value));
}

// A figure from stacks that were folded or lost may not be exact.
export function markedCount(value, isExact) {
  return (isExact ? '' : '~') + count(value);
}

// It is 0% or 100% only where that is exact.
export function share(part, whole) {
  if (Number(part) === 0 || Number(whole) === 0) return '0%';
  if (BigInt(part) === BigInt(whole)) return '100%';
  const percent = 100 * Number(part) / Number(whole);
  if (percent < 0.1) return '<0.1%';
  return percent > 99.9 && percent <= 100 ? '>99.9%' : `${percent.toFixed(1)}%`;
}

export function difference(before, after) {
  return BigInt(after) - BigInt(before);
}

export function signed(change) {
  return (change > 0 ? '+' : '') + count(change);
}

export function growth(before, after) {
  const change = difference(before, after);
  if (Number(change) === 0) return 'no change';
  if (Number(before) === 0) return 'new';
  if (Number(after) === 0) return 'gone';
  return (change > 0 ? '+' : '-') + share(change > 0 ? change : -change, before);
}

export function toneOf(change) {
  if (Number(change) === 0) return 'plain';
  return change > 0 ? 'worse' : 'better';
}

export function greatest(values) {
  return values.reduce((most, value) => Math.max(most, Number(value || 0)), 0);
}

// A style for the shades of page.css. The square root keeps light counts visible beside heavy ones.
export function shade(value, hottest) {
  return `--shade:${Math.sqrt(Number(value || 0) / (hottest || 1)).toFixed(2)}`;
}

export function shareBar(part, whole) {
  const width = Math.min(100, 100 * Number(part) / Number(whole) || 0);
  return h('.share', {}, h('span', {}, share(part, whole)), h('.bar', {}, h('i', {style: `width:${width}%`})));
}
