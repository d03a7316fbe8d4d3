// A function's instructions, blocks and source lines, as code_data.cc wrote them.

import {embedded, WHOLE_RUN} from './data.js';
import {baseName} from './dom.js';
import {sum} from './numbers.js';

function readPlaces(code) {
  const places = [];
  for (const [file, line, inlined, caller] of code.places) {
    places.push({file, line, id: `${file}:${line}`, inlined, caller: places[caller]});
  }
  return places;
}

// Null if the page does not hold the function. Threads have no counts of single instructions, and neither have some
// metrics, so `part` and `metric` say what the `value` of each row, block and line really is.
export function readCode(run, fn) {
  const ofPart = embedded('code', run.profile.side, run.part.number, fn.index);
  const code = ofPart || embedded('code', run.profile.side, WHOLE_RUN.number, fn.index);
  const part = ofPart ? run.part : WHOLE_RUN;
  if (!code || !code.rows) return code && {...code, part};

  const metric = run.metric.isPerFunction ? run.profile.metrics[0] : run.metric;
  const isInstructions = metric.name === 'instructions';
  const column = code.metrics.findIndex(([name]) => name === metric.name);
  const [, metricTotal, pairs] = code.metrics[column] || [metric.name, 0, []];
  const values = new Map(pairs);
  const places = readPlaces(code);
  const rows = code.rows.map(([address, mnemonic, operands, place, reference, targets = [], taken = null]) =>
    ({address, mnemonic, operands, place: places[place], reference, targets, taken, value: 0}));
  for (const [row, value, isExact] of code.calls) rows[row].withCalls = {value, isExact};
  const blocks = code.blocks.map(([first, end, runs, loopDepth, isLoopHeader, successors], index) => {
    const own = rows.slice(first, end);
    own.forEach((row, i) =>
      Object.assign(row, {block: index, runs, value: isInstructions ? runs : values.get(first + i) || 0}));
    return {index, rows: own, runs, loopDepth, isLoopHeader, successors, value: sum(own.map(row => row.value))};
  });
  const readLine = (file, [number, text, inclusive, own, others, withCalls, isExact]) => {
    const hasCode = inclusive !== undefined;
    const value = isInstructions || !hasCode ? inclusive : others[column] || 0;
    const figures = {ran: inclusive > 0, value, own: isInstructions ? own : value, withCalls, isExact};
    return {id: `${file}:${number}`, number, text, hasCode, ...figures};
  };
  const files = code.files.map((file, index) => ({...file, lines: file.lines.map(line => readLine(index, line))}));
  const total = isInstructions ? code.instructions : metricTotal;
  // With stacks, the metric of each `withCalls`.
  const callMetric = run.profile.metrics.find(({name}) => name === code.callMetric);
  return {facts: code.facts, part, metric, callMetric, total, rows, blocks, files};
}

// Innermost first.
export function chainOf(place) {
  return place ? [place, ...chainOf(place.caller)] : [];
}

export function placeText(code, place) {
  return place && place.file !== null && place.line > 0 ? `${baseName(code.files[place.file].path)}:${place.line}` : '';
}
