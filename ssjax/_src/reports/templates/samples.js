// Shows the samples that `samples.py` has packed. Their text only ever enters as text nodes.

const PER_PAGE = 10;
// Control characters and direction overrides, which would hide or reorder what is around them.
const UNPRINTABLE = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

const byId = (id) => document.getElementById(id);
const [root, list, tip] = ["samples", "items", "tip"].map(byId);
const form = root.querySelector("form");
const field = form.elements;

async function unpacked(base64) {
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length).map((_, i) => binary.charCodeAt(i));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

const { arms, measures, items, total } = await unpacked(byId("packed").textContent);

function printable(text) {
  return text.replace(UNPRINTABLE, (x) => `\\u${x.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children.map((x) => (typeof x === "string" ? printable(x) : x)));
  return element;
}

const hasEnd = (text) => text.ended !== false && Boolean(text.chances);
const spelt = (text, names) => text.tokens.map((token) => names[token]).join("");
const isInvalid = (own) => own.values.valid === 0;

for (const item of items) {
  item.texts.forEach((own, arm) => own && (own.plain = spelt(own.text, arms[arm].names)));
  const references = item.texts.map((own, arm) => own?.reference && spelt(own.reference, arms[arm].names));
  const all = [item.id, item.source, ...item.references, ...references, ...item.texts.map((x) => x?.plain)];
  item.searched = all.join("\n").toLowerCase();
}

// Each takes the texts that an item has in the chosen arms.
const FILTERS = {
  differ: ["arms that disagree", (texts) => new Set(texts.map((own) => own.plain)).size > 1],
  invalid: ["invalid texts", (texts) => texts.some(isInvalid)],
  guarded: ["a guard's replacements", (texts) => texts.some((own) => own.text.guarded)],
  thrown: ["attempts thrown away", (texts) => texts.some((own) => own.thrown.length)],
  cut: ["texts that did not end", (texts) => texts.some((own) => own.text.ended === false)],
};
const occurs = (holds) => items.some((item) => holds(item.texts.filter(Boolean)));

// Tokens

const described = new WeakMap();

function description(text, place, names) {
  const quoted = (token) => printable(JSON.stringify(names[token]));
  const lines = [`${quoted(text.tokens[place])}  p = ${text.chances[place] ?? "n/a"}`];
  if (place === text.impossible) lines.push("The first impossible token.");
  if (text.guarded?.includes(place)) lines.push("The guard fed the model its belief instead.");
  if (text.keep) lines.push(`The chance of keeping the attempt after it: ${text.keep[place]}`);
  const rivals = text.rivals[place];
  lines.push(rivals.length ? "Its likeliest rivals:" : "No rival has a probability of 0.001.");
  for (let i = 0; i < rivals.length; i += 2) lines.push(`  ${quoted(rivals[i])}  ${rivals[i + 1]}`);
  return lines.join("\n");
}

function tokensOf(text, names, tag = "p") {
  const tokens = text.tokens.map((token, place) => {
    const span = make("span", "token", names[token]);
    span.classList.toggle("impossible", place === text.impossible);
    if (!text.chances) return span;
    span.classList.toggle("break", names[token].includes("\n") && !names[token].trim());
    span.classList.toggle("guarded", Boolean(text.guarded?.includes(place)));
    span.classList.toggle("end", hasEnd(text) && place === text.tokens.length - 1);
    span.style.setProperty("--doubt", 0.8 * Math.min(-Math.log10(text.chances[place]) / 3, 1));
    span.tabIndex = place ? -1 : 0; // One tab stop a text. The arrow keys move within it.
    described.set(span, () => description(text, place, names));
    return span;
  });
  const element = make(tag, "tokens");
  tokens.forEach((token) => element.append(token));
  return element;
}

function showTip(token) {
  list.querySelector("[aria-describedby]")?.removeAttribute("aria-describedby");
  tip.hidden = !described.has(token);
  if (tip.hidden) return;
  tip.textContent = described.get(token)();
  token.setAttribute("aria-describedby", tip.id);
  tip.style.left = "0";
  const box = token.getBoundingClientRect();
  const furthest = document.documentElement.clientWidth - tip.offsetWidth - 8;
  const fitsBelow = box.bottom + tip.offsetHeight + 4 < innerHeight;
  tip.style.left = `${scrollX + Math.max(Math.min(box.left, furthest), 0)}px`;
  tip.style.top = `${scrollY + (fitsBelow ? box.bottom + 4 : box.top - tip.offsetHeight - 4)}px`;
}

list.addEventListener("mouseover", (event) => showTip(event.target));
list.addEventListener("mouseleave", () => showTip(document.activeElement));
list.addEventListener("focusin", (event) => showTip(event.target));
list.addEventListener("focusout", () => showTip(null));
list.addEventListener("keydown", (event) => {
  const token = event.target;
  if (event.key === "Escape") showTip(null);
  if (!described.has(token) || event.altKey) return;
  const next = {
    ArrowLeft: token.previousSibling ?? token,
    ArrowRight: token.nextSibling ?? token,
    Home: token.parentNode.firstChild,
    End: token.parentNode.lastChild,
  }[event.key];
  if (!next) return;
  event.preventDefault();
  [token.tabIndex, next.tabIndex] = [-1, 0];
  next.focus();
});

// Items

function armOf(own, { name, note, names }, label) {
  const value = own.values[field.measure.value];
  const facts = [
    note,
    value !== undefined && `${label} ${value}`,
    isInvalid(own) && "invalid",
    own.text.ended === false && "did not end",
  ];
  const title = make("h4", "", `${name} `, make("small", "", facts.filter(Boolean).join(", ")));
  const thrown = own.thrown.map((text) => {
    const from = text.start ? [make("small", "", `after token ${text.start}`)] : [];
    return make("div", "thrown", ...from, tokensOf(text, names, "del"));
  });
  return make("div", "", title, ...thrown, tokensOf(own.text, names));
}

function itemOf(item, shown) {
  const header = make("header", "", make("h3", "", item.id));
  if (item.picture) {
    const picture = make("img", "");
    picture.alt = `Picture ${item.id}`;
    picture.src = `data:image/${item.picture.startsWith("iVBOR") ? "png" : "jpeg"};base64,${item.picture}`;
    header.prepend(picture);
  }
  const given = (name, text) => make("p", "given", make("b", "", `${name} `), text);
  const references = item.references.map((text) => given("reference", text));
  if (item.source) header.append(given("source", item.source));
  header.append(...references.slice(0, 2));
  if (references.length > 2) {
    const summary = make("summary", "note", `${references.length - 2} more`);
    header.append(make("details", "", summary, ...references.slice(2)));
  }
  const label = measures[field.measure.selectedIndex]?.[1];
  const columns = shown.flatMap((arm) => {
    const own = item.texts[arm];
    if (!own) return [];
    const reference = own.reference && tokensOf(own.reference, arms[arm].names);
    const beside = reference ? [make("div", "", make("h4", "", "the reference"), reference)] : [];
    return [...beside, armOf(own, arms[arm], label)];
  });
  return make("section", "item", header, make("div", "arms", ...columns));
}

// Choosing

let [chosen, page] = [items, 0];
const boxes = arms.map(() => Object.assign(make("input", ""), { type: "checkbox", checked: true }));
const shownArms = () => boxes.flatMap((box, arm) => (box.checked ? [arm] : []));

function choose() {
  const of = field.arm.value === "" ? shownArms() : [Number(field.arm.value)];
  const order = field.order.value;
  field.other.disabled = order !== "difference" || field.arm.value === "";
  const compared = field.other.disabled ? of : [...of, Number(field.other.value)];
  const valuesOf = (item, which) =>
    which.map((arm) => item.texts[arm]?.values[field.measure.value]).filter((x) => x !== undefined);
  const search = field.search.value.toLowerCase();
  const [least, most] = [field.least.valueAsNumber, field.most.valueAsNumber];
  const judged = field.only.value === "differ" && compared.length < 2 ? shownArms() : compared;
  const holds = FILTERS[field.only.value]?.[1] ?? (() => true);
  const rows = [];
  for (const item of items) {
    const [own, all] = [valuesOf(item, of), valuesOf(item, compared)];
    const mean = own.reduce((a, b) => a + b, 0) / own.length;
    const isWithin = (isNaN(least) || mean >= least) && (isNaN(most) || mean <= most);
    const texts = judged.map((arm) => item.texts[arm]).filter(Boolean);
    if (!isWithin || !item.searched.includes(search) || !holds(texts)) continue;
    const gap = all.length > 1 ? Math.max(...all) - Math.min(...all) : NaN;
    const rank = { lowest: mean, highest: -mean, difference: -gap }[order] ?? 0;
    rows.push([isNaN(rank) ? Number.MAX_VALUE : rank, item]);
  }
  [chosen, page] = [rows.sort((a, b) => a[0] - b[0]).map((row) => row[1]), 0];
  show();
}

function show() {
  const [first, shown] = [page * PER_PAGE, shownArms()];
  const last = Math.min(first + PER_PAGE, chosen.length);
  list.replaceChildren(...chosen.slice(first, last).map((item) => itemOf(item, shown)));
  showTip(null);
  const thinned = total > items.length ? `. The page has room for ${items.length} of ${total}` : "";
  const count = chosen.length ? `Items ${first + 1} to ${last} of ${chosen.length}` : "No item matches";
  byId("count").textContent = count + thinned;
  for (const button of root.querySelectorAll("[data-turn]")) {
    button.disabled = button.dataset.turn < 0 ? !page : last === chosen.length;
  }
}

for (const [key, label] of measures) field.measure.add(new Option(printable(label), key));
for (const [key, [label, holds]] of Object.entries(FILTERS)) {
  if (occurs(holds)) field.only.add(new Option(label, key));
}
arms.forEach(({ name }, arm) => {
  for (const select of [field.arm, field.other]) select.add(new Option(name, arm));
  form.querySelector("fieldset").append(make("label", "", boxes[arm], ` ${name}`));
});
if (arms.length === 1) {
  field.order.querySelector("[value=difference]").remove();
  for (const box of [field.arm.parentNode, field.other.parentNode, boxes[0].closest("fieldset")]) {
    box.hidden = true;
  }
}
const slips = (own) => [own.text, ...own.thrown].some((text) => "impossible" in text);
byId("key-impossible").hidden = !occurs((texts) => texts.some(slips));
for (const key of ["guarded", "thrown"]) byId(`key-${key}`).hidden = !occurs(FILTERS[key][1]);

form.addEventListener("input", choose);
form.addEventListener("submit", (event) => event.preventDefault());
root.addEventListener("click", ({ target }) => {
  if (!target.dataset.turn) return;
  page += Number(target.dataset.turn);
  show();
  // A button that has just been disabled, or that is far below, would strand the keyboard.
  if (target.disabled || "up" in target.dataset) {
    const buttons = [...root.querySelectorAll("[data-turn]:not([data-up]):enabled")];
    buttons.at(-1).focus();
  }
});
root.hidden = false;
choose();
