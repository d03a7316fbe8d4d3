// The frames of a flame graph as a tree, laid out between 0 and 1.

import {hierarchy, partition} from 'd3-hierarchy';

import {cached, embedded, otherRun} from './data.js';

function functionFrame(fn) {
  return {key: fn.index, name: fn.name, brief: fn.brief, fn, isPlaceholder: fn.isPlaceholder, children: []};
}

function groupFrame(name) {
  return {key: `_${name.replace(/\./g, '_')}`, name, brief: name, self: 0, isGroup: true, children: []};
}

function addStacks(run, top, isBottomUp) {
  const {rows, cut, maxDepth} = embedded(isBottomUp ? 'bottom-up' : 'top-down', run.id);
  const frames = [];
  for (const [name, parent, weight, isExact, self, isSelfExact, calls, here, there] of rows) {
    const frame = typeof name === 'string' ? groupFrame(name) : functionFrame(run.profile.functions[name]);
    frames.push(Object.assign(frame, {weight, isExact, self, isSelfExact, calls, here, there}));
    (frames[parent] || top).children.push(frame);
  }
  Object.assign(top, {cut, maxDepth});
  const compares = frames.some(frame => frame.there !== undefined);
  if (compares) Object.assign(top, {here: run.total, there: otherRun(run).total});
}

function addModules(run, top) {
  const groups = new Map(run.modules.map(module =>
    [module.index, {...groupFrame(module.name), key: `_${module.index}`, weight: module.total, isExact: true}]));
  for (const fn of run.functions.filter(other => Number(other.self) > 0)) {
    const figures = {weight: fn.self, calls: fn.calls, isExact: fn.isSelfExact};
    groups.get(fn.module.index).children.push({...functionFrame(fn), ...figures});
  }
  top.children = [...groups.values()];
}

function layOut(run, isBottomUp) {
  const top = {...groupFrame('all'), weight: run.total, isExact: true, cut: 0};
  if (run.hasStacks) addStacks(run, top, isBottomUp);
  else addModules(run, top);
  const root = hierarchy(top).each(node => {
    node.value = Number(node.data.weight);
  });
  // Stacks can have more calls than functions do, as when a task resumes in a frame.
  root.value = Math.max(root.value, (root.children || []).reduce((total, child) => total + child.value, 0));
  const nodes = [];
  partition()(root.sort((a, b) => b.value - a.value)).eachBefore(node => {
    node.id = nodes.push(node) - 1;
  });
  return nodes;
}

const FORMS = [cached(run => layOut(run, false)), cached(run => layOut(run, true))];

// All nodes in preorder, the heaviest child first. Without stacks, they are the modules and their functions.
export function flameNodes(run, isBottomUp) {
  return FORMS[Number(isBottomUp)](run);
}

// A link names a frame by the functions on its stack, so it finds the same frame in another metric or part.
export const zoomPath = cached(node => {
  if (!node.parent) return '';
  return node.depth === 1 ? `${node.data.key}` : `${zoomPath(node.parent)}.${node.data.key}`;
});

// The deepest frame of the path that this tree has.
export function nodeAt(root, path = '') {
  let node = root;
  for (const key of path.split('.')) {
    const child = (node.children || []).find(other => `${other.data.key}` === key);
    if (!child) break;
    node = child;
  }
  return node;
}
