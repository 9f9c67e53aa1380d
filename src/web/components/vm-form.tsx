// The form for a VM query, and the title bar of the views that use it.
import type { ComponentChildren, JSX } from "preact";
import type { Explanation } from "../../api/schemas.ts";
import { buildHash, navigateTo, pickParams, type Route, type RouteParams } from "../route.ts";
import { Form, InputField, SelectField, SubmitButton } from "./form.tsx";
import { PageTitle } from "./primitives.tsx";

/** A `Record`, so that type checking fails if the API gains an intent that is missing here. */
const INTENT_SET: Record<Explanation["intent"], true> = {
  create: true,
  rebuild: true,
  live_migration: true,
  resize: true,
  evacuate: true,
  unshelve: true,
};

export const INTENT_NAMES: readonly string[] = Object.keys(INTENT_SET);

const VM_QUERY_FIELDS = [
  "cpu",
  "memory",
  "flavor",
  "project",
  "zone",
  "intent",
  "vm",
  "resourceGroup",
  "domain",
  "traits",
  "selector",
];

/** Returns the request body for the VM query in `params`, or undefined if no query field is set. */
export function buildVmQueryBody(params: RouteParams): string | undefined {
  const vmQuery = pickParams(params, VM_QUERY_FIELDS);
  return Object.keys(vmQuery).length > 0 ? JSON.stringify(vmQuery) : undefined;
}

/** Returns an input handler that clears `fieldNames`, because a flavor and a size are mutually exclusive. */
const createClearHandler =
  (...fieldNames: string[]) =>
  ({ currentTarget }: { currentTarget: HTMLInputElement }): void => {
    for (const name of fieldNames) Object.assign(currentTarget.form?.elements.namedItem(name) ?? {}, { value: "" });
  };

export function VmPageTitle({ text, route: { view, name, params } }: { text: string; route: Route }): JSX.Element {
  const renderTab = (label: string, targetView: string, targetName = ""): ComponentChildren => (
    <a
      href={buildHash(targetView, targetName, targetName ? {} : pickParams(params, VM_QUERY_FIELDS))}
      aria-current={view === targetView && name === targetName}
    >
      {label}
    </a>
  );
  return (
    <PageTitle text={text}>
      <div class="actions">
        {renderTab("Describe a VM", "explain")}
        {renderTab("Paste Nova's request", "explain", "nova")}
        {renderTab("Make room", "make-room")}
      </div>
    </PageTitle>
  );
}

export const VmForm = ({
  route: { view, params },
  submitLabel,
}: {
  route: Route;
  submitLabel: string;
}): JSX.Element => (
  <div class="card">
    <Form
      values={pickParams(params, VM_QUERY_FIELDS)}
      onSubmit={(vmQuery) => navigateTo(buildHash(view, "", { ...vmQuery, host: params.host }))}
    >
      <InputField label="CPU" name="cpu" placeholder="e.g. 4" class="narrow" onInput={createClearHandler("flavor")} />
      <InputField
        label="Memory"
        name="memory"
        placeholder="e.g. 16 GiB"
        class="narrow"
        onInput={createClearHandler("flavor")}
      />
      <InputField label="or a flavor" name="flavor" onInput={createClearHandler("cpu", "memory")} />
      <InputField label="Project" name="project" />
      <InputField label="Zone" name="zone" placeholder="any" class="narrow" />
      <SelectField label="Intent" name="intent" emptyLabel="not given" options={INTENT_NAMES} />
      <SubmitButton>{submitLabel}</SubmitButton>
      <details>
        <summary>More about the VM</summary>
        <div class="fields">
          <InputField label="VM ID" name="vm" placeholder="so that its own slots count" />
          <InputField label="Resource group" name="resourceGroup" />
          <InputField label="Domain" name="domain" />
          <InputField label="Traits" name="traits" placeholder="REQUIRED, !FORBIDDEN" />
          <InputField label="Only hosts labelled" name="selector" placeholder="e.g. rack=r12" />
        </div>
      </details>
    </Form>
  </div>
);
