import { options, render } from "preact";
import { escapeControlCharacters } from "../util/text-format.ts";
import { App } from "./app.tsx";

const escapeChildren = (child: unknown): unknown =>
  typeof child === "string" ? escapeControlCharacters(child) : Array.isArray(child) ? child.map(escapeChildren) : child;

// Tenants control names, and a bidirectional control character in one could reorder the surrounding text.
options.vnode = ({ props }) => {
  if (props.children) Object.assign(props, { children: escapeChildren(props.children) });
};

history.scrollRestoration = "manual";
render(<App />, document.body);
