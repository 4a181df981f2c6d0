// The API reference, drawn from the OpenAPI document.
import { request } from "./api.js";
import { h, table } from "./dom.js";
import { heading } from "./states.js";

const nameOf = (name) => name.replace(/^Page_(\w+)_$/, "Page of $1").replace(/-(In|Out)put$/, " ($1put)");

/** Descriptions mark code with backticks. */
const prose = (text) => text?.split(/`([^`]*)`/).map((part, index) => (index % 2 ? h("code", null, part) : part));

function typeOf(schema = {}) {
  if (schema.$ref) return nameOf(schema.$ref.split("/").pop());
  if (schema.anyOf) return schema.anyOf.map(typeOf).filter((type) => type !== "null").join(" | ");
  if (schema.enum) return schema.enum.join(" | ");
  return schema.type === "array" ? `${typeOf(schema.items)}[]` : (schema.type ?? "any");
}

const COLUMNS = [
  { title: "Name", kind: "title", cell: ({ name }) => h("code", null, name) },
  { title: "Type", kind: "wraps", cell: ({ schema }) => typeOf(schema) },
  { title: "Default", cell: ({ schema }) => (typeof schema.default === "object" ? null : JSON.stringify(schema.default)) },
  { title: "About", kind: "wraps.wide", cell: (row) => prose([row.in && `In the ${row.in}.`, row.description].filter(Boolean).join(" ")) },
];

function operation(path, method, { description, parameters, requestBody, responses }) {
  const [status, response] = Object.entries(responses)[0];
  const bodyType = (part) => part?.content && Object.entries(part.content).map(([media, { schema }]) => (schema?.$ref ? typeOf(schema) : media))[0];
  return h("details.card", null,
    h("summary", null, h("code", null, h("span.method", null, method.toUpperCase()), path)),
    h("div.stack", null,
      h("p", null, prose(description)),
      h("p.muted", null, requestBody && `Takes ${bodyType(requestBody)}. `, `Answers ${status}`, bodyType(response) && `: ${bodyType(response)}`, "."),
      parameters && table(`Parameters of ${method} ${path}`, COLUMNS, parameters)));
}

export async function apiPage({ show, signal }) {
  const { paths, components } = await request("/openapi.json", { signal });
  const fieldsOf = (schema) => Object.entries(schema.properties).map(([name, own]) => ({ name, schema: own, description: own.description }));
  show("API",
    h("div.spread", null, heading("API", "Send the header Authorization: Bearer TOKEN with every request."), h("a.button", { href: "/openapi.json" }, "openapi.json")),
    Object.entries(paths).flatMap(([path, methods]) => Object.entries(methods).map(([method, about]) => operation(path, method, about))),
    h("h2", null, "Types"),
    Object.entries(components.schemas).filter(([, schema]) => schema.properties).map(([name, schema]) =>
      h("details.card", null, h("summary", null, h("code", null, nameOf(name))), h("p.muted", null, prose(schema.description)), table(nameOf(name), COLUMNS, fieldsOf(schema)))));
}
