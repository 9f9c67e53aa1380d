import t from "tap";
import { drill } from "#berth/api/examples.ts";
import { checkResponseSchema } from "./response-schemas.js";

t.test("a response fails its schema check if a field is added, removed or mistyped", async (t) => {
  const checkDrill = (json) => () => checkResponseSchema("POST", "/drill?x=1", 200, json);
  const { verdict, ...withoutVerdict } = drill;
  t.doesNotThrow(checkDrill(drill));
  t.throws(checkDrill({ ...drill, placed: [{ ...drill.placed[0], isProtected: true }] }), /isProtected/);
  t.throws(checkDrill(withoutVerdict), /verdict/);
  t.throws(checkDrill({ ...drill, safe: verdict }), /\/safe must be boolean/);
  t.throws(() => checkResponseSchema("GET", "/hosts/a", 404, { message: "no such host" }), /error/);
});
