import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { FieldLabel, Form, PRIVATE_INPUT_PROPS, SubmitButton } from "../components/form.tsx";
import { PlacementResult } from "../components/placement.tsx";
import { Hint } from "../components/primitives.tsx";
import { buildVmQueryBody, VmForm, VmPageTitle } from "../components/vm-form.tsx";
import { refetchReports } from "../hooks/use-report.ts";
import type { Route, RouteParams } from "../route.ts";

export function ExplainView(route: Route): JSX.Element {
  const body = buildVmQueryBody(route.params);
  const { host } = route.params;
  const questionText = host ? `whether it would land on ${host}` : "where it would land";
  return (
    <>
      <VmPageTitle text="Explain a placement" route={route} />
      <VmForm route={route} submitLabel="Explain" />
      {body ? (
        <PlacementResult body={body} host={host} />
      ) : (
        <Hint>Give a size or a flavor, and Berth says {questionText}, and why. Asking changes nothing.</Hint>
      )}
    </>
  );
}

/** Nova's request can contain a cell's passwords, so it is kept only in memory and sent only to Berth. */
let lastPastedBody = "";

export function NovaRequestView(route: Route): JSX.Element {
  const [body, setBody] = useState(lastPastedBody);
  function onSubmit({ text = "" }: RouteParams): void {
    if (text === body) refetchReports();
    lastPastedBody = text;
    setBody(text);
  }
  return (
    <>
      <VmPageTitle text="Explain a placement" route={route} />
      <div class="card">
        <Form values={{ text: body }} onSubmit={onSubmit}>
          <FieldLabel label="Nova's request, as JSON">
            <textarea {...PRIVATE_INPUT_PROPS} name="text" rows={6} required placeholder='{"spec": …}' />
          </FieldLabel>
          <SubmitButton>Explain</SubmitButton>
          <Hint>It is sent to Berth only. It is not stored, and not put in the link.</Hint>
        </Form>
      </div>
      {body && <PlacementResult body={body} host={route.params.host} />}
    </>
  );
}
