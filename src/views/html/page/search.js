// What the text in the search box means.

import {cached} from './data.js';
import {splitName} from './names.js';

// The ways in which people write a function's name.
const spellingsOf = cached(item => {
  const {own, qualified} = splitName(item.brief);
  return [item.name, own, qualified];
});

function globPattern(glob) {
  const source = glob.replace(/\*+|\?|\[!?[^\]]+\]|[^\w]/g, part => {
    if (part[0] === '*') return '.*';
    if (part === '?') return '.';
    return part.length > 1 ? part.replace(/\\/g, '\\\\').replace('[!', '[^') : `\\${part}`;
  });
  return new RegExp(`^${source}$`);
}

function byPattern(how, makePattern, textsOf) {
  try {
    const pattern = makePattern();
    return {how, test: item => textsOf(item).some(text => pattern.test(text))};
  } catch (error) {
    return {how: `This is no valid ${how.toLowerCase()}`, test: () => false};
  }
}

function interpret(query, items) {
  const expression = /^\/(.+)\/(i?)$/.exec(query);
  if (expression) return byPattern('Regular expression', () => new RegExp(expression[1], expression[2]), spellingsOf);
  const isNamed = item => (item.name.includes(query) || query.includes('::')) && spellingsOf(item).includes(query);
  if (items.some(isNamed)) return {how: `Whole name; *${query}* finds names that hold it`, test: isNamed};
  if (/[*?]/.test(query)) return byPattern('Glob', () => globPattern(query), spellingsOf);
  const words = query.toLowerCase().split(/\s+/);
  const test = item => {
    const text = `${item.name} ${item.brief} ${item.module.name} ${item.address || ''}`.toLowerCase();
    return words.every(word => text.includes(word));
  };
  return {how: 'Words in the name, module or address', test};
}

// The items that match, and in `how`, a few words on how the query was read. An item has a name, a brief name and a
// module. The query is a /regular expression/, or else a whole name, or else a glob, or else words that must all occur.
export function search(items, query = '') {
  if (query.trim() === '') return {found: items, how: ''};
  const {how, test} = interpret(query.trim(), items);
  return {found: items.filter(test), how};
}
