// The source lines of a function.

import {baseName, h, notice} from './dom.js';
import {amount, amountText, greatest, shade} from './numbers.js';

const SOURCE_MAP = 'write the page again with --source-map OLD=NEW, where NEW is the folder that has';

// By the words of code_data.cc.
const PROBLEMS = {
  missing: path => `Cannot read ${path}. If the sources have moved, ${SOURCE_MAP} them now.`,
  different: path => `${path} was edited after this build, so its text is not shown. Check out the text that was ` +
    `compiled, and ${SOURCE_MAP} it.`,
  newer: path => `${path} changed after this build, so the text may not be the one that these counts belong to.`,
};

function problemText(profile, file) {
  if (!profile.hasSourceText) return 'The text is left out, as --no-source asked.';
  return file.problem && PROBLEMS[file.problem](file.path);
}

function sourceLine(code, line, hottest, costliest) {
  const text = value => amountText(value, code.metric);
  const title = line.value !== line.own && `${text(line.own)} of its own, the rest in inlined calls`;
  const kind = line.hasCode ? `.line.code${line.ran ? '' : '.cold'}` : '.line';
  return h(kind, {style: shade(line.value, hottest), 'data-line': line.id},
    h('span.count', {title}, line.hasCode && text(line.value)),
    costliest > 0 && h('span.count.with-calls', {style: shade(line.withCalls, costliest)},
      Number(line.withCalls) > 0 && amount(line.withCalls, code.callMetric, line.isExact)),
    h('span.address', {}, `${line.number}`),
    h('span.text', {}, line.text));
}

// The most that a line caused together with its calls. It is 0 without stacks, and in a function that calls nothing.
export function costliestLine(code) {
  if (!code.rows.some(row => row.withCalls)) return 0;
  return greatest(code.files.flatMap(file => file.lines.map(line => line.withCalls)));
}

export function sourceFiles(profile, code) {
  const hottest = greatest(code.files.flatMap(file => file.lines.map(line => line.value)));
  const costliest = costliestLine(code);
  return code.files.map((file, index) => h('.file', {},
    h('h3', {title: file.path}, baseName(file.path), ' ', h('span.quiet', {}, index > 0 ? 'inlined' : file.path)),
    problemText(profile, file) && notice(problemText(profile, file)),
    file.lines.map((line, i) => [
      i > 0 && file.lines[i - 1].number + 1 !== line.number && h('.gap'),
      sourceLine(code, line, hottest, costliest),
    ])));
}
