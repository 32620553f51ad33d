// Conveniences only: every page and form also works without this file.

const each = (selector, work) => document.querySelectorAll(selector).forEach(work);
const on = (type, selector, work) => each(selector, (node) => node.addEventListener(type, (event) => work(node, event)));

// A page that answers a form takes its own address, so that a reload does not send the form again.
if (document.body.dataset.url) history.replaceState(null, "", document.body.dataset.url);

// Swedish happens to write dates as 2026-12-31 23:59:59.
each("time[datetime]", (time) => {
  time.title = time.textContent;
  time.textContent = new Date(time.dateTime).toLocaleString("sv");
});

each("table.cards", (table) => {
  const names = [...table.tHead.rows[0].cells].map((cell) => cell.textContent.trim());
  for (const row of table.tBodies[0].rows) {
    for (const cell of row.cells) if (names[cell.cellIndex]) cell.dataset.label = names[cell.cellIndex];
  }
});

each("form[data-refused]", (form) => {
  form.prepend(document.querySelector("[role=alert]"));
  form.closest("details")?.setAttribute("open", "");
  form.firstChild.scrollIntoView({ block: "center" });
});

on("submit", "form[method=post]", (form, event) => {
  const busy = form.querySelector("[aria-busy]");
  if (busy || (form.dataset.confirm && !confirm(form.dataset.confirm))) return event.preventDefault();
  event.submitter?.setAttribute("aria-busy", "true");
});
addEventListener("pageshow", () => each("[aria-busy]", (button) => button.removeAttribute("aria-busy")));

on("click", ".copy button", async (button) => {
  const text = button.parentNode.querySelector("pre");
  getSelection().selectAllChildren(text);
  // The clipboard API is missing on plain http.
  await (navigator.clipboard?.writeText(text.textContent) ?? document.execCommand("copy"));
  button.dataset.label ??= button.textContent;
  button.textContent = button.dataset.done;
  setTimeout(() => (button.textContent = button.dataset.label), 1500);
});

on("click", "[data-amount]", (button) => (button.form.amount.value = button.dataset.amount));
on("change", "[data-submit] select", (select) => select.form.requestSubmit());
on("change", "select[name=preset]", (select) => (select.form.base_url.placeholder = select.selectedOptions[0].dataset.url ?? ""));

on("input", "[data-filter]", (input) =>
  each(input.dataset.filter, (node) => (node.hidden = !node.textContent.toLowerCase().includes(input.value.trim().toLowerCase()))),
);
on("change", "[data-tick]", (box) => each(".choices label:not([hidden]) input:enabled", (one) => (one.checked = box.checked)));

// A customer's key is put into the settings here, and never sent.
on("input", "[data-fill]", (input) =>
  each(".copy pre", (text) => {
    text.dataset.blank ??= text.textContent;
    const key = input.value.trim().replace(/[^\w-]/g, "");
    text.textContent = text.dataset.blank.replaceAll(input.dataset.fill, key || input.dataset.fill);
  }),
);

// An open order shows its payment as soon as that is known.
each("[data-await]", (node) =>
  setInterval(async () => {
    if (document.hidden) return;
    const page = new DOMParser().parseFromString(await (await fetch(node.dataset.await)).text(), "text/html");
    if (!page.querySelector("[data-await]")) location.replace(node.dataset.await);
  }, 3000),
);
