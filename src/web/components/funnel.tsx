import type { JSX } from "preact";
import type { Explanation } from "../../api/schemas.ts";
import { formatNumber } from "./format.ts";
import { Card } from "./primitives.tsx";
import { StackedBar } from "./usage.tsx";

export const FilterFunnel = ({ explanation: { offered, funnel } }: { explanation: Explanation }): JSX.Element => (
  <Card title="Filters">
    <table class="funnel">
      <thead>
        <tr>
          <th scope="col">Filter</th>
          <th scope="col">Hosts</th>
          <th scope="col" class="number">
            Rejected
          </th>
          <th scope="col" class="number">
            Left
          </th>
        </tr>
      </thead>
      <tbody>
        {[{ filter: "offered", rejected: 0, left: offered }, ...funnel].map(
          ({ filter, rejected, left: remainingCount }) => (
            <tr key={filter} class={rejected > 0 && remainingCount === 0 ? "exhausted" : undefined}>
              <th scope="row">{filter}</th>
              <td class="text">
                <StackedBar
                  segments={[
                    ["running", remainingCount],
                    ["rejected", rejected],
                  ]}
                  total={offered}
                />
              </td>
              <td class="number">{rejected > 0 && `−${formatNumber(rejected)}`}</td>
              <td class="number">{formatNumber(remainingCount)}</td>
            </tr>
          ),
        )}
      </tbody>
    </table>
  </Card>
);
