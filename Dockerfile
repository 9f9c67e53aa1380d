# The chart needs `sh`, `sleep` and `berth` on the PATH of this image.
ARG BASE=node:26-slim

FROM ${BASE} AS build
WORKDIR /app
COPY package.json package-lock.json ./
# The `prepare` script builds, which needs the sources now and the compiler after pruning.
RUN npm ci --ignore-scripts
COPY tsconfig.json build.js ./
COPY src src
RUN npm run build && npm prune --omit=dev --ignore-scripts

FROM ${BASE}
ENV NODE_ENV=production
WORKDIR /app
COPY --from=build /app/node_modules node_modules
COPY --from=build /app/package.json ./
COPY --from=build /app/dist dist
RUN ln -s /app/dist/cli/main.js /usr/local/bin/berth
# A number, since Kubernetes cannot tell from a name that the user is not root.
USER 1000:1000
EXPOSE 8080
ENTRYPOINT ["berth"]
CMD ["--help"]
