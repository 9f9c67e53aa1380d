import type { ComponentChildren, JSX } from "preact";
import { useLayoutEffect } from "preact/hooks";
import { escapeControlCharacters } from "../../util/text-format.ts";

export type Tone = "success" | "error" | "warning" | "neutral";

/** A view's heading, with `children` beside it. `useRoute` focuses it, so that a screen reader starts here. */
export function PageTitle({ text, children }: { text: string; children?: ComponentChildren }): JSX.Element {
  useLayoutEffect(() => {
    document.title = `${escapeControlCharacters(text)} · Berth`;
  }, [text]);
  return (
    <div class="title">
      <h1 tabIndex={-1}>{text}</h1>
      {children}
    </div>
  );
}

export const Card = ({ title, children }: { title: string; children: ComponentChildren }): JSX.Element => (
  <section class="card" aria-label={title}>
    <h2>{title}</h2>
    {children}
  </section>
);

export const Hint = ({ children }: { children: ComponentChildren }): JSX.Element => <p class="muted">{children}</p>;

export const Banner = ({ tone, children }: { tone: Tone; children: ComponentChildren }): JSX.Element => (
  <p class={`banner ${tone}`}>{children}</p>
);

export const WarningList = ({ warnings = [] }: { warnings?: readonly string[] }): JSX.Element => (
  <>
    {warnings.map((warning) => (
      <Banner key={warning} tone="warning">
        {warning}
      </Banner>
    ))}
  </>
);

/** Omits the entries of `items` that have no value. */
export const DescriptionList = ({ items }: { items: Readonly<Record<string, ComponentChildren>> }): JSX.Element => (
  <dl class="description-list">
    {Object.entries(items).flatMap(([name, value]) =>
      value ? [<dt key={name}>{name}</dt>, <dd key={`${name}:`}>{value}</dd>] : [],
    )}
  </dl>
);

/** The page is read-only, so it shows the shell commands that make a change. */
export const CommandList = ({ lines }: { lines: readonly string[] }): JSX.Element => (
  <div class="commands">
    {lines.map((line) => (
      <code key={line}>{line}</code>
    ))}
  </div>
);

export const renderBadge = (tone: Tone, text: string): ComponentChildren => <span class={`badge ${tone}`}>{text}</span>;

export const renderCode = (text: string | undefined): ComponentChildren => text && <code>{text}</code>;
