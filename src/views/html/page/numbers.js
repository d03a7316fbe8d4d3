// A count is a number, or a string of digits where a number would be rounded.

import {h} from './dom.js';

const GROUPED = new Intl.NumberFormat('en-US');

export function count(value) {
  return GROUPED.format(BigInt(value));
}

export function counted(value, noun, plural = `${noun}s`) {
  return `${count(value)} ${Number(value) === 1 ? noun : plural}`;
}

export function duration(nanoseconds) {
  const size = Math.abs(Number(nanoseconds));
  const [unit, scale] = [['s', 1e9], ['ms', 1e6], ['µs', 1e3]].find(([, least]) => size >= least) || ['ns', 1];
  const value = Number(nanoseconds) / scale;
  const decimals = scale === 1 && Number.isInteger(value) ? 0 : 2 - [10, 100].filter(n => size / scale >= n).length;
  return `${value.toFixed(decimals)} ${unit}`;
}

export function amountText(value, metric) {
  return metric.unit === 'nanoseconds' ? duration(value) : count(value);
}

export const NOT_EXACT = 'not exact, because stacks are folded, lack frames, or do not show inlined code';

// A value of a metric. A "~" marks one that was sampled, or that the stacks do not give exactly.
export function amount(value, metric, isExact = true) {
  const isEstimate = !isExact || (metric.isSampled && Number(value) > 0);
  const title = [
    metric.unit === 'nanoseconds' && `${count(value)} ns`,
    isEstimate && (isExact ? 'sampled' : NOT_EXACT),
  ].filter(Boolean).join(', ');
  return h('data', {value: `${value}`, title: title || null}, (isEstimate ? '~' : '') + amountText(value, metric));
}

export function sum(values) {
  return values.reduce((total, value) => total + BigInt(value), BigInt(0));
}

const TITLES = new Map([['instructions', 'Instructions'], ['calls', 'Calls'], ['taken_branches', 'Taken branches']]);

export function metricTitle(metric) {
  return TITLES.get(metric.name) || metric.name;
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

export function signed(change, metric) {
  return (metric.isSampled ? '~' : '') + (change > 0 ? '+' : '') + amountText(change, metric);
}

export function growth(before, after) {
  const change = difference(before, after);
  if (Number(change) === 0) return 'no change';
  if (Number(before) === 0) return 'new';
  if (Number(after) === 0) return 'gone';
  const size = share(change > 0 ? change : -change, before);
  if (size.startsWith('<')) return 'under 0.1%';
  if (size.startsWith('>')) return change > 0 ? '+100.0%' : 'nearly gone';
  return (change > 0 ? '+' : '-') + size;
}

export function toneOf(change) {
  if (Number(change) === 0) return 'plain';
  return change > 0 ? 'worse' : 'better';
}

export function greatest(values) {
  return values.reduce((most, value) => Math.max(most, Number(value || 0)), 0);
}

// The first item whose key is the greatest.
export function heaviest(items, key) {
  return items.reduce((best, item) => (Number(key(item)) > Number(key(best)) ? item : best), items[0]);
}

// A style for the shades of page.css. The square root keeps light counts visible beside heavy ones.
export function shade(value, hottest) {
  return `--shade:${Math.sqrt(Number(value || 0) / (hottest || 1)).toFixed(2)}`;
}

export function shareBar(part, whole) {
  const width = Math.min(100, 100 * Number(part) / Number(whole) || 0);
  return h('.share', {}, h('span', {}, share(part, whole)), h('.bar', {}, h('i', {style: `width:${width}%`})));
}
