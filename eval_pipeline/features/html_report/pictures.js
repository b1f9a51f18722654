// An input names each of its files with the start of its hash, by which pictures.py has packed the small pictures.

const packedPictures = [...document.getElementById("pictures")?.content.children ?? []];
const pictureOf = new Map(packedPictures.map((picture) => [picture.dataset.hash, picture]));

function showPictures(card) {
  const input = card.querySelector(".facts dd");
  const hashes = new Set([...input?.textContent.matchAll(/\(([0-9a-f]+)\)/g) ?? []].map((found) => found[1]));
  const pictures = [...hashes].filter((hash) => pictureOf.has(hash)).map((hash) => pictureOf.get(hash).cloneNode());
  if (pictures.length) input.after(element("dd", "pictures", ...pictures));
  return card;
}
