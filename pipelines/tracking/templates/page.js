// What all pages share: tables that sort, pictures that open large, and names that can be copied.
(() => {
  "use strict";

  /** Returns a cell's number, or else its text. An empty cell gives null. */
  function readCell(cell) {
    const text = cell.dataset.sort ?? cell.textContent.trim();
    if (text === "") return null;
    return Number.isNaN(Number(text)) ? text : Number(text);
  }

  function sortBy(header) {
    const sign = header.ariaSort === "ascending" ? -1 : 1;
    for (const other of header.parentElement.cells) other.ariaSort = null;
    header.ariaSort = sign > 0 ? "ascending" : "descending";

    const body = header.closest("table").tBodies[0];
    const rows = [...body.rows].map((row) => [row, readCell(row.cells[header.cellIndex])]);
    rows.sort(([, a], [, b]) => {
      if (a === null || b === null) return (a === null) - (b === null); // Empty cells stay last.
      if (typeof a === "number" && typeof b === "number") return sign * (a - b);
      return sign * String(a).localeCompare(String(b), undefined, { numeric: true });
    });
    body.append(...rows.map(([row]) => row));
  }

  function openLarge(button) {
    const dialog = document.createElement("dialog");
    const close = Object.assign(document.createElement("button"), { textContent: "Close" });
    close.onclick = () => dialog.close();
    const image = button.querySelector("img").cloneNode();
    const caption = button.closest("figure").querySelector("figcaption").cloneNode(true);
    dialog.append(close, image, caption);
    dialog.onclose = () => dialog.remove();
    dialog.onclick = (event) => event.target === dialog && dialog.close();
    document.body.append(dialog);
    dialog.showModal();
  }

  /** Copies a button's value. Unlike the clipboard's API, this works on a page served by HTTP too. */
  function copyValue(button) {
    const field = Object.assign(document.createElement("textarea"), { value: button.value });
    button.after(field);
    field.select();
    const isCopied = document.execCommand("copy");
    field.remove();
    button.focus();
    button.textContent = isCopied ? "Copied" : "Could not copy";
  }

  for (const header of document.querySelectorAll(".sortable thead th")) {
    const button = document.createElement("button");
    button.append(...header.childNodes);
    button.onclick = () => sortBy(header);
    header.append(button);
  }
  document.addEventListener("click", (event) => {
    const button = event.target.closest("button");
    if (button?.matches(".zoom")) openLarge(button);
    if (button?.matches(".copy")) copyValue(button);
  });
})();
