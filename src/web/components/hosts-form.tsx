// Selects hosts by name or by label selector, for a drill or a drain.
import type { JSX } from "preact";
import type { ApiRequest } from "../api.ts";
import { buildHash, navigateTo, type Route, type RouteParams } from "../route.ts";
import { Form, InputField, SubmitButton } from "./form.tsx";

/** Returns undefined if the URL's parameters have neither `hosts` nor `selector`. */
export function buildHostsRequest(path: string, { hosts = "", selector }: RouteParams): ApiRequest | undefined {
  const names = hosts.split(/[\s,]+/).filter(Boolean);
  return names.length > 0 || selector ? { path, body: JSON.stringify({ hosts: names, selector }) } : undefined;
}

export const HostsForm = ({
  route,
  label,
  submitLabel,
}: {
  route: Route;
  label: string;
  submitLabel: string;
}): JSX.Element => (
  <Form values={route.params} onSubmit={(params) => navigateTo(buildHash(route.view, "", params))}>
    <InputField label={label} name="hosts" placeholder="Names, with commas between them" class="wide" />
    <InputField label="or those labelled" name="selector" placeholder="e.g. rack=r12" />
    <SubmitButton>{submitLabel}</SubmitButton>
  </Form>
);
