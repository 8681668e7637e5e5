// The map: choosing an image by pointer or keyboard, and highlighting a label.
(() => {
  "use strict";

  const cards = [...document.querySelectorAll("#map button")];
  const legend = [...document.querySelectorAll("#legend button")];
  const STEPS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
  const create = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const getCell = (card) => [Number(card.style.gridRowStart), Number(card.style.gridColumnStart)];

  function makeFigure(card, heading) {
    const button = create("button", { className: "go", ariaLabel: card.title });
    button.append(card.firstChild.cloneNode());
    button.onclick = () => select(card, true);

    const caption = create("figcaption");
    caption.append(create("b", { textContent: `${heading} ${card.dataset.label}` }), " ", card.title, " ");
    caption.append(create("button", { className: "copy", value: card.title, textContent: "Copy name" }));
    const figure = create("figure");
    figure.append(button, caption);
    return figure;
  }

  /** Shows a card's neighbours. Only that card is a tab stop, so Tab passes the map in one step. */
  function select(selected, takesFocus) {
    const neighbours = selected.dataset.neighbours.split(" ").filter(Boolean).map((index) => cards[index]);
    const similarities = selected.dataset.similarities.split(" ");
    for (const card of cards) {
      card.classList.toggle("neighbour", neighbours.includes(card));
      card.classList.toggle("selected", card === selected);
      card.tabIndex = card === selected ? 0 : -1;
    }
    const figures = neighbours.map((card, index) => makeFigure(card, similarities[index]));
    document.getElementById("neighbours").replaceChildren(makeFigure(selected, "selected"), ...figures);
    if (takesFocus) selected.focus();
  }

  /** Returns the nearest card in a direction, preferring those straight ahead. */
  function findNext(from, [down, right]) {
    const [row, column] = getCell(from);
    let [best, bestCost] = [from, Infinity];
    for (const card of cards) {
      const [rows, columns] = [getCell(card)[0] - row, getCell(card)[1] - column];
      const ahead = rows * down + columns * right;
      const cost = ahead + 3 * Math.abs(rows * right + columns * down);
      if (ahead > 0 && cost < bestCost) [best, bestCost] = [card, cost];
    }
    return best;
  }

  for (const card of cards) card.onclick = () => select(card, true);
  document.getElementById("map").onkeydown = (event) => {
    if (!(event.key in STEPS)) return;
    event.preventDefault();
    select(findNext(event.target, STEPS[event.key]), true);
  };
  for (const button of legend) {
    button.onclick = () => {
      const isOn = button.ariaPressed !== "true";
      for (const other of legend) other.ariaPressed = String(isOn && other === button);
      for (const card of cards) card.classList.toggle("dimmed", isOn && card.dataset.labelId !== button.value);
    };
  }
  if (cards.length) select(cards[0], false);
})();
