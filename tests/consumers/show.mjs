// Reads a job from standard input, and prints for each key what a program shows for each count, or null if it throws.
import fs from "node:fs";
import { compile, createCoreContext, translate } from "@intlify/core-base"; // vue-i18n without Vue
import i18next from "i18next";
import { IntlMessageFormat } from "intl-messageformat";

const { library, language, messages, keys, counts, values } = JSON.parse(fs.readFileSync(0, "utf8"));

// vue-i18n leaves Polish to the program. This rule is for the forms zero, one, few and many.
const polish = (n, forms) =>
  forms < 4 ? Math.min(n, forms - 1) : n && ["one", "few", "many"].indexOf(new Intl.PluralRules("pl").select(n)) + 1;
const vue = createCoreContext({
  locale: language,
  messages: { [language]: messages },
  messageCompiler: compile,
  pluralRules: { pl: polish },
});
await i18next.init({ lng: language, resources: { [language]: { translation: messages } } });

const show = {
  icu: (key, n) => {
    const b = (parts) => `<b>${parts.join("")}</b>`;
    return new IntlMessageFormat(messages[key], language).format({ ...values, n, b });
  },
  i18next: (key, count) => i18next.t(key, { ...values, count }),
  vue: (key, n) => translate(vue, key, { ...values, n }, n),
}[library];

function shown(key) {
  try {
    return counts.map((count) => show(key, count));
  } catch {
    return null;
  }
}

fs.writeFileSync(process.argv[2], JSON.stringify(Object.fromEntries(keys.map((key) => [key, shown(key)]))));
