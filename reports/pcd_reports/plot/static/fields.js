// Fields that hold a number. They are plain text, because a browser's number field drops the
// characters that it doesn't know, and so turns "0,5" into 5 and "−2" into 2.

let count = 0;

export function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

/** Return the number that a text spells, or else a message. */
function parse(typed, low, high) {
  const text = typed.trim().replace(/[！-～]/g, (wide) => wide.normalize("NFKC")).replace(/[−–‐‑]/g, "-");
  const plain = text.replace(",", ".");
  if (/^[+-]?[1-9]\d{0,2},\d{3}$/.test(text)) return `${plain} or ${text.replace(",", "")}?`;
  if (!/^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i.test(plain)) return text ? "not a number" : "needs a number";
  const value = Number(plain);
  if (value === 0 && /^[^e]*[1-9]/i.test(plain)) return "too near 0";
  return low <= value && value <= high ? value : `must be from ${low} to ${high}`;
}

/** Add a field with a line for messages below it. Its `value` is null while it holds no number. */
export function addField(parent, properties, [low, high], edited) {
  const input = add(parent, "input", { type: "text", autocomplete: "off", spellcheck: false, ...properties });
  const message = add(parent, "small", { id: `message-${count++}`, ariaLive: "polite" });
  input.setAttribute("aria-describedby", message.id);
  const field = {
    value: null,
    set(text) {
      if (input.value !== text) input.value = text;
      const found = parse(input.value, low, high);
      field.value = typeof found === "number" ? found : null;
      input.ariaInvalid = String(field.value === null);
      message.textContent = field.value === null ? found : "";
    },
    remark(text) {
      if (field.value !== null) message.textContent = text;
    },
  };
  input.oninput = () => {
    field.set(input.value);
    edited();
  };
  return field;
}
