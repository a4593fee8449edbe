// What the pages do beyond links and folds: themes, filters, search, live updates, and the views of a single file.
// Text from a record is only ever read from the page or set as text, never as markup.
(() => {
  "use strict";

  const ROWS_AT_ONCE = 200;
  const MOST_MARKS = 2000;
  const POLL_MS = 1500;

  /** @type {(selector: string, root?: ParentNode) => HTMLElement[]} */
  const all = (selector, root = document) =>
    [...root.querySelectorAll(selector)].filter((it) => it instanceof HTMLElement);
  /** The view that is showing. @type {() => HTMLElement} */
  const view = () => all(".view:not([hidden])")[0] ?? document.body;
  /** @type {(selector: string) => HTMLElement | undefined} */
  const one = (selector) => all(selector, view())[0];
  /** @type {(selector: string, shown: boolean, text?: string) => void} */
  const show = (selector, shown, text) => {
    const element = one(selector);
    if (element) element.hidden = !shown;
    if (element && text !== undefined) element.textContent = text;
  };

  // The address holds a view's settings after "#". In a single file, the view's name and "?" come first.

  /** @returns {{name: string, settings: URLSearchParams}} */
  function address() {
    const hash = location.hash.slice(1);
    if (!document.querySelector("[data-view]")) return { name: "", settings: new URLSearchParams(hash) };
    const [name, ...rest] = hash.split("?");
    return { name: name || "index", settings: new URLSearchParams(rest.join("?")) };
  }

  /** @param {URLSearchParams} settings */
  function remember(settings) {
    history.replaceState(null, "", "#" + [address().name, String(settings)].filter(Boolean).join("?"));
  }

  /** @param {string | null} theme */
  function setTheme(theme) {
    try {
      theme ??= localStorage.getItem("evalctl-theme");
      if (theme) localStorage.setItem("evalctl-theme", theme);
    } catch {
      // Where storage is blocked, the choice lasts for this page.
    }
    if (theme) document.documentElement.dataset.theme = theme;
  }

  function switchTheme() {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    setTheme((document.documentElement.dataset.theme ?? system) === "dark" ? "light" : "dark");
  }

  let rowLimit = ROWS_AT_ONCE;

  /** The rows that the filters let through, shown or not. @type {HTMLElement[]} */
  let matching = [];

  /**
   * Where some row has the word whole, only such rows count, so that "case-1" does not find "case-10".
   * @type {(rows: HTMLElement[], word: string) => HTMLElement[]}
   */
  function withWord(rows, word) {
    /** @type {(row: HTMLElement) => string} */
    const text = (row) => `${searchable(row).map((node) => node.data).join(" ")} ${row.dataset.words ?? ""}`;
    const partly = rows.filter((row) => text(row).toLowerCase().includes(word));
    const whole = new RegExp(`${patternFor(word).source}(?![\\p{L}\\p{N}])`, "iu");
    const wholly = partly.filter((row) => whole.test(text(row)));
    return wholly.length > 0 ? wholly : partly;
  }

  /** @param {URLSearchParams} settings */
  function filterRows(settings) {
    const noun = one("[data-filters]")?.dataset.filters;
    if (!noun) return;
    const words = (settings.get("q") ?? "").toLowerCase().split(/\s+/).filter(Boolean);
    const ids = settings.has("ids") ? new Set(settings.get("ids")?.split(".")) : null;
    const choices = [...settings].filter(([name]) => !["q", "ids", "about", "at"].includes(name));
    const rows = all(".listing tbody tr", view());
    /** @type {(row: HTMLElement) => boolean} */
    const isChosen = (row) =>
      (!ids || ids.has(row.dataset.id ?? "")) &&
      choices.every(([name, value]) => row.dataset[name] === value || row.dataset[name]?.split("\n").includes(value));
    matching = words.reduce(withWord, rows).filter(isChosen);
    const matches = matching.length;
    rowLimit = Math.max(rowLimit, matching.findIndex((row) => row.dataset.at === settings.get("at")) + 1);
    const shown = new Set(matching.slice(0, rowLimit));
    for (const row of rows) row.hidden = !shown.has(row);
    const total = `${rows.length} ${noun}${rows.length === 1 ? "" : "s"}`;
    show("[data-count]", true, matches === rows.length ? total : `${matches} of ${total}`);
    show("[data-about]", settings.has("about"), settings.get("about") ?? "");
    show("[data-clear]", [...settings.keys()].some((name) => name !== "at"));
    show("[data-nothing]", matches === 0);
    show("[data-more]", matches > rowLimit, `Show more (${matches - rowLimit} left)`);
  }

  /** The text that a search looks through. A gist repeats what its fold holds. @type {(root: Element) => Text[]} */
  function searchable(root) {
    const walker = root.ownerDocument.createTreeWalker(root, NodeFilter.SHOW_TEXT);
    const nodes = [];
    for (let node = walker.nextNode(); node; node = walker.nextNode()) {
      if (!node.parentElement?.closest(".gist, .when, h4")) nodes.push(/** @type {Text} */ (node));
    }
    return nodes;
  }

  /** @type {(query: string) => RegExp} */
  const patternFor = (query) => new RegExp(query.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "gi");

  /** @param {string} query */
  function search(query) {
    const transcript = one("[data-search]") && one(".transcript");
    if (!transcript) return;
    for (const mark of all("mark", transcript)) mark.replaceWith(...mark.childNodes);
    transcript.normalize();
    let room = MOST_MARKS;
    for (const node of query ? searchable(transcript) : []) {
      for (const match of [...node.data.matchAll(patternFor(query))].slice(0, room).reverse()) {
        const found = node.splitText(match.index);
        found.splitText(match[0].length);
        const mark = document.createElement("mark");
        found.replaceWith(mark);
        mark.append(found);
        room -= 1;
      }
    }
    show("[data-onward]", query !== "" && one("a[rel=next]") !== undefined);
    show("[data-count]", query !== "", one(".pager") ? "No match in this part" : "No match");
    stepToMatch(1);
  }

  /** @param {number} step */
  function stepToMatch(step) {
    const marks = all("mark", view());
    const current = marks.findIndex((mark) => mark.classList.contains("current"));
    const next = (current + step + marks.length) % marks.length;
    const mark = marks[next];
    if (!mark) return;
    marks[current]?.classList.remove("current");
    mark.classList.add("current");
    reveal(mark, "center");
    const count = `${next + 1} of ${marks.length}${marks.length === MOST_MARKS ? " or more" : ""}`;
    show("[data-count]", true, one(".pager") ? `${count} in this part` : count);
  }

  /** Goes to the next part that holds the query. From disk a page can fetch nothing, so it goes to the next part. */
  async function searchOnward() {
    const { name, settings } = address();
    const query = settings.get("q") ?? "";
    let next = one("a[rel=next]")?.getAttribute("href");
    while (next && !name && location.protocol.startsWith("http")) {
      const page = await fetchPage(next);
      if (address().settings.get("q") !== query) return;
      const transcript = page.querySelector(".transcript");
      if (transcript && searchable(transcript).some((node) => patternFor(query).test(node.data))) break;
      show("[data-count]", true, `Searched ${page.querySelector(".pager span")?.textContent}`);
      next = page.querySelector("a[rel=next]")?.getAttribute("href");
    }
    if (next) location.href = `${next}${name ? "?" : "#"}${settings}`;
    else show("[data-count]", true, "No match in later parts");
  }

  /** @param {string} url */
  async function fetchPage(url) {
    const response = await fetch(url);
    if (!response.ok) throw new Error(`${url} answered ${response.status}`);
    return new DOMParser().parseFromString(await response.text(), "text/html");
  }

  /** @type {(element: HTMLElement, block: ScrollLogicalPosition) => void} */
  function reveal(element, block) {
    for (let fold = element.closest("details"); fold; fold = fold.parentElement?.closest("details") ?? null)
      fold.open = true;
    element.scrollIntoView({ block });
  }

  /** @param {HTMLElement} button */
  function unfold(button) {
    const open = button.textContent === "Unfold all";
    for (const fold of all(".transcript details", view())) fold.toggleAttribute("open", open);
    button.textContent = open ? "Fold all" : "Unfold all";
  }

  // An attempt's arrows and its way back follow the list that the reader came from.

  /** The same for all the pages of one run. */
  const listKey = () => `evalctl-list ${address().name ? location.pathname : new URL(".", location.href).pathname}`;

  /** @param {string} id */
  function leaveList(id) {
    const { settings } = address();
    settings.set("at", id);
    remember(settings);
    const steps = matching.map((row) => [row.dataset.id, all("a", row)[0]?.getAttribute("href")]);
    try {
      sessionStorage.setItem(listKey(), JSON.stringify({ steps, settings: String(settings) }));
    } catch {
      // Where storage is blocked, the arrows go through all attempts.
    }
  }

  function followList() {
    const arrows = all("[data-from]", view());
    const id = arrows[0]?.dataset.from;
    /** @type {{steps: string[][], settings: string}} */
    let list;
    try {
      list = JSON.parse(sessionStorage.getItem(listKey()) ?? "");
    } catch {
      return;
    }
    const at = list.steps.findIndex((step) => step[0] === id);
    if (!id || at < 0) return;
    for (const arrow of arrows) {
      const href = list.steps[at + Number(arrow.dataset.by)]?.[1];
      arrow.hidden = !href;
      if (href) arrow.setAttribute("href", href);
    }
    const settings = new URLSearchParams(list.settings);
    settings.set("at", id);
    const back = address().name ? `#attempts?${settings}` : `attempts.html#${settings}`;
    all(".trail a", view()).at(-1)?.setAttribute("href", back);
  }

  /** Makes the page show what its address says. */
  function apply() {
    const { settings } = address();
    for (const field of all(".filters [name]", view())) {
      if (field instanceof HTMLInputElement || field instanceof HTMLSelectElement)
        field.value = settings.get(field.name) ?? "";
    }
    const format = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
    for (const time of all("time", view())) {
      const date = new Date(time.getAttribute("datetime") ?? "");
      if (!Number.isNaN(date.getTime())) time.title = `${format.format(date)}, your time`;
    }
    filterRows(settings);
    search(settings.get("q") ?? "");
  }

  function arrive() {
    const { name, settings } = address();
    const views = all("[data-view]");
    const wanted = views.find((it) => it.dataset.view === name) ?? views.at(-1);
    if (wanted?.hidden) {
      for (const other of views) other.hidden = other !== wanted;
      document.title = `${wanted.dataset.title} · evalctl`;
      one("main")?.focus({ preventScroll: true });
      scrollTo(0, 0);
    }
    apply();
    followList();
    const places = all("[data-at]", view());
    const goal = settings.get("at") === "end" ? places.at(-1)?.dataset.at : settings.get("at");
    for (const place of places) {
      if (place.classList.toggle("arrived", place.dataset.at === goal)) reveal(place, "start");
    }
  }

  /** Swaps in a newer copy of the page, and keeps what the reader has unfolded and where the keyboard is. */
  async function refresh() {
    const fresh = (await fetchPage(location.pathname)).querySelector(".view");
    if (!(fresh instanceof HTMLElement)) return;
    /** @type {(fold: HTMLElement) => string} */
    const key = (fold) =>
      `${fold.closest(".eval")?.getAttribute("data-at")} ${fold.dataset.at ?? fold.firstChild?.textContent}`;
    const folds = new Map(all("details", view()).map((fold) => [key(fold), fold.hasAttribute("open")]));
    for (const fold of all("details", fresh))
      fold.toggleAttribute("open", folds.get(key(fold)) ?? fold.hasAttribute("open"));
    // Swapping the filters would close the list that the reader is choosing from, so only the rows change.
    const [rows, freshRows] = [view(), fresh].map((root) => all(".listing .scroll", root)[0]);
    if (rows && freshRows && fresh.dataset.stamp && one(".filters:is(:hover, :focus-within)")) {
      rows.replaceWith(freshRows);
      view().dataset.stamp = fresh.dataset.stamp;
      filterRows(address().settings);
      return;
    }
    const controls = "a, button, input, select, summary";
    const focused = all(controls, view()).findIndex((control) => control === document.activeElement);
    view().replaceWith(fresh);
    apply();
    const control = all(controls, fresh)[focused];
    control?.focus({ preventScroll: true });
  }

  /** @param {number} wait */
  function follow(wait) {
    if (!view().dataset.stamp) return;
    const poll = async () => {
      if (document.hidden) return;
      const response = await fetch("stamp");
      if ((await response.text()) !== view().dataset.stamp) await refresh();
    };
    const [again, later] = [() => follow(POLL_MS), () => follow(Math.min(wait * 2, 60_000))];
    setTimeout(() => void poll().then(again, later), wait);
  }

  /** What each button does, by its attribute. @type {Record<string, (button: HTMLElement) => void>} */
  const buttons = {
    "data-theme-switch": switchTheme,
    "data-skip": () => one("main")?.focus(),
    "data-unfold": unfold,
    "data-step": (button) => stepToMatch(Number(button.dataset.step)),
    "data-onward": () => void searchOnward().catch(() => show("[data-count]", true, "A later part could not be read")),
    "data-clear": () => {
      remember(new URLSearchParams());
      apply();
    },
    "data-more": () => {
      rowLimit += 5 * ROWS_AT_ONCE;
      apply();
    },
  };

  document.addEventListener("click", ({ target }) => {
    if (!(target instanceof Element)) return;
    for (const menu of all(".menu[open]")) if (!menu.contains(target)) menu.removeAttribute("open");
    const row = target.closest("a")?.closest(".listing tr[data-id]");
    if (row instanceof HTMLElement && row.dataset.id) leaveList(row.dataset.id);
    const button = target.closest("button");
    for (const [attribute, action] of Object.entries(buttons)) if (button?.hasAttribute(attribute)) action(button);
  });

  /** @param {Event} event */
  function useField({ target, type }) {
    const isNews = type === "input" ? target instanceof HTMLInputElement : target instanceof HTMLSelectElement;
    if (!isNews || !(target instanceof HTMLInputElement || target instanceof HTMLSelectElement)) return;
    const { settings } = address();
    if (target.value) settings.set(target.name, target.value);
    else settings.delete(target.name);
    remember(settings);
    filterRows(settings);
    search(settings.get("q") ?? "");
  }
  document.addEventListener("input", useField);
  document.addEventListener("change", useField);

  document.addEventListener("keydown", (event) => {
    const field = one("input[type=search]");
    if (event.key === "Escape") {
      for (const menu of all(".menu[open]")) menu.removeAttribute("open");
    } else if (event.key === "Enter" && event.target === field) {
      stepToMatch(event.shiftKey ? -1 : 1);
    } else if (event.key === "/" && field && event.target !== field && !event.ctrlKey && !event.metaKey) {
      event.preventDefault();
      field.focus();
    }
  });

  setTheme(null);
  addEventListener("hashchange", arrive);
  document.addEventListener("DOMContentLoaded", () => {
    arrive();
    follow(POLL_MS);
  });
})();
