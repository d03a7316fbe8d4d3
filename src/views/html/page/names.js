// Names of functions. Of `std::vector<int> ns::Reader::parse(int) const`, the part that matters most is `parse`.

import {h} from './dom.js';
import {viewLink} from './state.js';

// An operator's signs are part of its name, and are no brackets.
const OPERATOR = /operator(?:\(\)|\[\]| new(?:\[\])?| delete(?:\[\])?|[-+*/%^&|~!=<>,]+| [\w ]+)/y;

// {start, own, qualified}: where the function's own name starts, that name, and the same with its scopes but without
// template arguments. For the example above they are 29, `parse` and `ns::Reader::parse`.
export function splitName(name) {
  if (!/::|\(/.test(name)) return {start: 0, own: name, qualified: name};
  let [start, own, scope, depth, hasParameters] = [0, '', '', 0, false];
  for (let i = 0; i < name.length; i++) {
    OPERATOR.lastIndex = i;
    const operator = name[i] === 'o' && OPERATOR.exec(name);
    if (operator) {
      if (depth === 0) own += operator[0];
      i += operator[0].length - 1;
    } else if (name.startsWith('->', i)) {
      i++;
    } else if ('<([{'.includes(name[i])) {
      hasParameters = hasParameters || (depth === 0 && name[i] === '(');
      depth++;
    } else if ('>)]}'.includes(name[i])) {
      depth = Math.max(depth - 1, 0);
    } else if (depth === 0 && name.startsWith('::', i)) {
      i++;
      if (name[i + 1] !== '<') [start, scope, own, hasParameters] = [i + 1, scope + (own && `${own}::`), '', false];
    } else if (depth === 0 && !hasParameters && name[i] === ' ') {
      // What came before was the return type, unless this starts a clone's suffix or template arguments.
      if (!/^(\(\.|[<[])/.test(name.slice(i + 1, i + 3))) [start, scope, own] = [i + 1, '', ''];
    } else if (depth === 0 && !hasParameters) {
      own += name[i];
    }
  }
  return {start, own, qualified: scope + own};
}

// Whether this is code such as `f.cold`, which the compiler moved out of `f`. In stacks it is `f`.
export function isSplitOff(fn) {
  return / \(\.(cold|__part)/.test(fn.name);
}

export function ownName(name) {
  return name.slice(splitName(name).start);
}

// Where there is too little room, the parameters and the scopes give way before the function's own name does.
export function nameParts(name) {
  const {start, own} = splitName(name);
  const end = own && name.startsWith(own, start) ? start + own.length : name.length;
  // The mark of a cut takes a little over one letter's room.
  const kept = Math.min(end + 1.4, name.length) - start;
  return [
    start > 0 && h('span.scope', {style: `--kept:${kept}ch`}, name.slice(0, start)),
    h('span.own', {}, name.slice(start, end)),
    name.slice(end),
  ];
}

// For a label that is cut off at its end: the whole name if it fits, and otherwise from the function's own name on.
export function nameWithin(name, letters) {
  return name.length <= letters ? name : ownName(name);
}

export function functionLink(fn, fields = {}) {
  if (fn.isPlaceholder) return h('span.name.quiet', {}, fn.name);
  return h('a.name', {href: viewLink('function', {fn: fn.index, ...fields}), title: fn.name},
    nameParts(fn.brief), fn.isOnlyInlined && h('span.quiet', {}, ' (inlined)'));
}
