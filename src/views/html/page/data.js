// The data that tally wrote into the page; page.cc lists its elements. Each is parsed when a view first needs it.

import {baseName} from './dom.js';

export function embedded(...idParts) {
  const element = document.getElementById(idParts.join('-'));
  return element && JSON.parse(element.textContent);
}

// A function that works out its result once for each object that it is given.
export function cached(make) {
  const results = new WeakMap();
  return key => {
    if (!results.has(key)) results.set(key, make(key));
    return results.get(key);
  };
}

export const WHOLE_RUN = {key: '', kind: 'run', label: 'Whole run', fields: {}, number: 0};
const NO_MODULE = {path: '', name: '[folded]', isProgram: false, problem: ''};

function readProfile(side) {
  const profile = embedded('run', side);
  if (!profile) return null;
  const modules = profile.modules.map(([path, isProgram, problem], index) =>
    ({index, path, name: baseName(path), isProgram, problem}));
  const functions = profile.functions.map(([name, module, address, brief = name], index) =>
    ({index, name, brief, address, module: modules[module] || NO_MODULE, isPlaceholder: module === null}));
  for (const fn of functions) fn.isOnlyInlined = fn.address === '' && !fn.isPlaceholder;
  return {...profile, side, modules, functions, runs: new Map()};
}

// One profile, or an old and a new one.
export const PROFILES = [readProfile(0), readProfile(1)].filter(Boolean);

function readRun(profile, part, metric) {
  const id = [profile.side, part.number, profile.metrics.indexOf(metric)].join('-');
  const totals = embedded('totals', id);
  const functions = totals.functions.map(([index, calls, self, inclusive, isExact, isSelfExact]) =>
    ({...profile.functions[index], calls, self, inclusive, isExact, isSelfExact}));
  const modules = totals.modules.map(([index, total, isExact]) =>
    ({...profile.modules[index] || NO_MODULE, total, isExact}));
  const byIndex = new Map(functions.map(fn => [fn.index, fn]));
  const isCut = functions.length < totals.functionCount;
  // A function with no row did not run here, unless rows were left out.
  const functionAt = index => byIndex.get(index) || (profile.functions[index] &&
    {...profile.functions[index], calls: 0, self: 0, inclusive: 0, isExact: true, isSelfExact: true, isUnknown: isCut});
  const overview = embedded('part', profile.side, part.number);
  return {...overview, ...totals, id, profile, part, metric, functions, modules, functionAt};
}

// What the views show: the figures of one part of a profile, in one metric. Null if the profile lacks that metric.
export function runOf(profile, part, metricName) {
  const metric = profile.metrics.find(candidate => candidate.name === metricName);
  if (!metric) return null;
  const key = `${metricName} ${part.key}`;
  if (!profile.runs.has(key)) profile.runs.set(key, readRun(profile, part, metric));
  return profile.runs.get(key);
}

export function inMetric(run, metricName) {
  return runOf(run.profile, run.part, metricName);
}

// The same part and metric of the other profile, or null.
export function otherRun(run) {
  const other = PROFILES[1 - run.profile.side];
  const part = other && [WHOLE_RUN, ...other.parts].find(candidate => candidate.key === run.part.key);
  return part ? runOf(other, part, run.metric.name) : null;
}

// Whether a row of a table, or a track of the timeline, belongs to the part. A track names no program.
export function belongsTo(part, row) {
  return Object.entries(part.fields).every(([field, value]) => !(field in row) || row[field] === value);
}

const hostTable = cached(profile => embedded('hosts', profile.side) || {});

// The functions into which one was inlined, with the instructions that it ran in each over the whole run.
export function hostsOf(profile, fn) {
  return (hostTable(profile)[fn.index] || []).map(([index, instructions, hottest]) =>
    ({fn: profile.functions[index], instructions, hottest}));
}

export const arcsOf = cached(run => {
  const {rows, leftOut} = embedded('arcs', run.id);
  const arcs = rows.map(([caller, callee, calls, inclusive, isExact]) => ({caller, callee, calls, inclusive, isExact}));
  return {arcs, leftOut};
});
