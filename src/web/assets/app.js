// Keeps pages up to date, and loads their slow parts. The server renders all that is shown.

const REFRESH_WHILE_ACTIVE_MS = 1000;
const REFRESH_WHILE_IDLE_MS = 5000;
const FOCUSABLE = "a[href], button, summary, [tabindex]";

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @param {ParentNode} [root]
 * @returns {T[]}
 */
function all(selector, type, root = document) {
  return [...root.querySelectorAll(selector)].flatMap((element) => (element instanceof type ? [element] : []));
}

/**
 * @param {string} link
 * @returns {Promise<{ page: Document, ok: boolean }>}
 */
async function fetchPage(link) {
  const response = await fetch(link);
  if (response.redirected) {
    // The session has ended, or what the page was about is gone.
    location.assign(response.url);
  }
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  return { page, ok: response.ok && !response.redirected };
}

/**
 * Fills an element with the fragment that its `data-load` names.
 * @param {HTMLElement} element
 */
async function load(element) {
  const link = element.dataset.load ?? "";
  delete element.dataset.load;
  const failure = document.createElement("p");
  failure.className = "notice warning";
  failure.textContent = "This could not be loaded.";
  try {
    const { page, ok } = await fetchPage(link);
    if (ok) {
      element.replaceChildren(...page.body.childNodes);
      return;
    }
    failure.append(" ", page.querySelector("[data-error] p")?.textContent ?? "");
  } catch {
    failure.append(" The server does not answer.");
  }
  element.replaceChildren(failure);
}

/** Loads each fragment that is not folded away or hidden. */
function loadFragments() {
  for (const element of all("[data-load]:not(details:not([open]) *)", HTMLElement)) {
    if (element.offsetParent !== null) {
      void load(element).then(loadFragments);
    }
  }
}

/**
 * Swaps a region's content, and keeps the keyboard's place and what the reader has unfolded.
 * @param {Element} region
 * @param {Element} fresh
 */
function update(region, fresh) {
  for (const details of all("details[id][open]", HTMLDetailsElement, region)) {
    fresh.querySelector(`#${details.id}`)?.setAttribute("open", "");
  }
  if (fresh.innerHTML === region.innerHTML || region.querySelector(":active, [aria-busy]")) {
    return;
  }
  const focused = document.activeElement;
  const hadFocus = region.contains(focused);
  region.replaceChildren(...fresh.childNodes);
  if (hadFocus) {
    all(FOCUSABLE, HTMLElement, region).find((element) => identity(element) === identity(focused))?.focus();
  }
}

/**
 * What tells one control from the others, from one refresh to the next.
 * @param {Element | null} control
 */
function identity(control) {
  return control?.closest("form")?.outerHTML ?? control?.outerHTML;
}

/** @param {HTMLElement[]} regions */
async function refresh(regions) {
  const isCurrent = await fetchPage(location.href).then(
    ({ page, ok }) => {
      for (const region of regions) {
        update(region, page.getElementById(region.id) ?? region);
      }
      return ok;
    },
    () => false,
  );
  document.getElementById("offline")?.toggleAttribute("hidden", isCurrent);
}

async function keepUpToDate() {
  const regions = all("[data-live]", HTMLElement);
  while (regions.length > 0) {
    const pause = document.querySelector("[data-active]") ? REFRESH_WHILE_ACTIVE_MS : REFRESH_WHILE_IDLE_MS;
    await new Promise((resolve) => setTimeout(resolve, pause));
    if (!document.hidden) {
      await refresh(regions);
    }
  }
}

/**
 * Shows the buttons that do nothing without this script.
 * @param {string} selector
 * @param {() => void} action
 */
function enable(selector, action) {
  for (const button of all(selector, HTMLButtonElement)) {
    button.hidden = false;
    button.addEventListener("click", action);
  }
}

/**
 * Says how many entries are ticked, and lets one box tick them all.
 * @param {HTMLFormElement} form
 */
function trackSelection(form) {
  const boxes = all("input[name=path]", HTMLInputElement, form);
  const [selectAll] = all("[data-select-all]", HTMLInputElement, form);
  const [label] = all("[data-count]", HTMLElement, form);
  if (!selectAll || !label || boxes.length === 0) {
    return;
  }
  const show = () => {
    const count = boxes.filter((box) => box.checked).length;
    label.textContent = count === 0 ? "Select all" : `${count} selected`;
    selectAll.checked = count === boxes.length;
    selectAll.indeterminate = count > 0 && count < boxes.length;
  };
  selectAll.hidden = false;
  selectAll.addEventListener("change", () => {
    for (const box of boxes) {
      box.checked = selectAll.checked;
    }
  });
  form.addEventListener("change", show);
  window.addEventListener("pageshow", show);
  show();
}

/**
 * A picture that failed makes way for what lies behind it.
 * @param {EventTarget | null} image
 */
function settleImage(image) {
  if (!(image instanceof HTMLImageElement) || !image.complete) {
    return;
  }
  if (image.naturalWidth > 0) {
    image.dataset.loaded = "";
  } else {
    image.remove();
  }
}

/** @param {EventTarget | null} clicked */
function closeMenus(clicked) {
  for (const menu of all(".menu[open]", HTMLDetailsElement)) {
    menu.open = clicked instanceof Node && menu.contains(clicked);
  }
}

// The button of a form that is on its way shows so, and the form cannot be sent twice.
document.addEventListener("submit", (event) => {
  if (event.target instanceof HTMLFormElement && event.target.querySelector("[aria-busy]")) {
    event.preventDefault();
  } else if (!event.submitter?.hasAttribute("data-download")) {
    event.submitter?.setAttribute("aria-busy", "true");
  }
});

// The browser's Back button can bring a page back as it was left.
window.addEventListener("pageshow", () => {
  for (const button of all("[aria-busy]", HTMLElement)) {
    button.removeAttribute("aria-busy");
  }
});

document.addEventListener("click", (event) => closeMenus(event.target));
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    all(".menu[open] > summary", HTMLElement)[0]?.focus();
    closeMenus(null);
  }
});
for (const type of ["load", "error"]) {
  document.addEventListener(type, (event) => settleImage(event.target), { capture: true });
}
all("img", HTMLImageElement).forEach(settleImage);
all("[data-selection]", HTMLFormElement).forEach(trackSelection);
window.addEventListener("resize", loadFragments);
document.addEventListener("toggle", loadFragments, { capture: true });
enable("[data-print]", () => window.print());
enable("[data-back]", () => history.back());
loadFragments();
void keepUpToDate();
