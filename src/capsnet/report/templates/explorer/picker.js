// Choosing the sample that every panel shows.

const thumbnails = page.samples.map((sample, index) =>
  html("button.card", { title: sample.name, onclick: () => pick(index) }, picture(sample)),
);

function pick(index) {
  thumbnails.forEach((button, i) => set(button, { "aria-pressed": i === index }));
  for (const section of document.querySelectorAll("section")) {
    fill(section.querySelector(".panel"), panels[section.id](page.samples[index], index));
  }
}

document.getElementById("picker").append(...thumbnails);
thumbnails[page.examples]?.before(html("span", {}, "Worst"));
pick(0);
