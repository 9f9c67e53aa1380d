// Nova's operator syntax for extra specs. A requirement that starts with no operator must equal the value.
type Operator = (value: string, operands: readonly string[]) => boolean;

const createStringOperator =
  (compare: (value: string, operand: string) => boolean): Operator =>
  (value, [operand]) =>
    operand !== undefined && compare(value, operand);

const createNumericOperator = (compare: (value: number, operand: number) => boolean): Operator =>
  createStringOperator(
    (value, operand) => !Number.isNaN(Number(value) + Number(operand)) && compare(Number(value), Number(operand)),
  );

const OPERATORS = new Map<string, Operator>([
  ["<or>", (value, operands) => operands.some((operand, index) => index % 2 === 0 && operand === value)],
  ["<all-in>", (value, operands) => operands.length > 0 && operands.every((operand) => value.includes(operand))],
  ["<in>", createStringOperator((value, operand) => value.includes(operand))],
  ["s==", createStringOperator((a, b) => a === b)],
  ["s!=", createStringOperator((a, b) => a !== b)],
  ["s<", createStringOperator((a, b) => a < b)],
  ["s<=", createStringOperator((a, b) => a <= b)],
  ["s>", createStringOperator((a, b) => a > b)],
  ["s>=", createStringOperator((a, b) => a >= b)],
  // A single "=" means "at least".
  ["=", createNumericOperator((a, b) => a >= b)],
  ["==", createNumericOperator((a, b) => a === b)],
  ["!=", createNumericOperator((a, b) => a !== b)],
  [">=", createNumericOperator((a, b) => a >= b)],
  ["<=", createNumericOperator((a, b) => a <= b)],
]);

export function createSpecMatcher(requirement: string | undefined): (value: string | undefined) => boolean {
  if (requirement === undefined) return () => true;
  const [operatorName = "", ...operands] = requirement.trim().split(/\s+/);
  const operator = OPERATORS.get(operatorName);
  return operator ? (value) => value !== undefined && operator(value, operands) : (value) => value === requirement;
}
