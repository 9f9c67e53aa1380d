import type { ComponentChildren, InputHTMLAttributes, JSX } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { buildQueryString, type RouteParams } from "../route.ts";

/** Prevents the browser from storing the input or sending it to a spell-checking service. */
export const PRIVATE_INPUT_PROPS = { autocomplete: "off", spellcheck: false, autocapitalize: "off" } as const;

export const FieldLabel = ({ label, children }: { label: string; children: ComponentChildren }): JSX.Element => (
  // biome-ignore lint/a11y/noLabelWithoutControl: the control is among the children
  <label>
    <span>{label}</span>
    {children}
  </label>
);

export const InputField = ({ label, ...inputProps }: { label: string } & InputHTMLAttributes): JSX.Element => (
  <FieldLabel label={label}>
    <input {...PRIVATE_INPUT_PROPS} {...inputProps} />
  </FieldLabel>
);

interface SelectFieldProps {
  readonly label: string;
  /** The label of the empty option. */
  readonly emptyLabel: string;
  readonly options: readonly string[];
  readonly name?: string;
  readonly value?: string;
  readonly onChange?: (value: string) => void;
}

export const SelectField = ({ label, emptyLabel, options, name, value, onChange }: SelectFieldProps): JSX.Element => (
  <FieldLabel label={label}>
    <select name={name} value={value} onInput={({ currentTarget }) => onChange?.(currentTarget.value)}>
      <option value="">{emptyLabel}</option>
      {options.map((option) => (
        <option key={option} value={option}>
          {option}
        </option>
      ))}
    </select>
  </FieldLabel>
);

export const SubmitButton = ({ children }: { children: ComponentChildren }): JSX.Element => (
  <button type="submit" class="primary">
    {children}
  </button>
);

interface FormProps {
  /** The URL's parameters. The fields are reset to them whenever they change, and are uncontrolled otherwise. */
  readonly values?: RouteParams;
  /** Receives the trimmed values of the non-empty fields. */
  readonly onSubmit: (values: RouteParams) => void;
  readonly children: ComponentChildren;
}

export function Form({ values = {}, onSubmit, children }: FormProps): JSX.Element {
  const formRef = useRef<HTMLFormElement>(null);
  const getControls = (): HTMLInputElement[] => [
    ...(formRef.current?.querySelectorAll<HTMLInputElement>("[name]") ?? []),
  ];
  useLayoutEffect(() => {
    for (const control of getControls()) {
      control.value = values[control.name] ?? "";
      if (control.value) control.closest("details")?.setAttribute("open", "");
    }
  }, [buildQueryString(values)]);
  const handleSubmit = (event: Event): void => {
    event.preventDefault();
    onSubmit(
      Object.fromEntries(getControls().flatMap(({ name, value }) => (value.trim() ? [[name, value.trim()]] : []))),
    );
  };
  return (
    <form ref={formRef} class="fields" onSubmit={handleSubmit}>
      {children}
    </form>
  );
}
