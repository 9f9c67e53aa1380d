import { toKvmType } from "../../domain/hypervisor-types.ts";
import type { Filter } from "../plugin-types.ts";

export const imageFilter: Filter = {
  name: "image",
  dependsOnlyOnAttributes: true,
  alsoAppliesTo: "rebuild",
  prepare: ({ imageType }) =>
    imageType === undefined || toKvmType(imageType)
      ? undefined
      : { passes: () => false, explain: () => `the image is for hypervisor type ${imageType}` },
};
