#!/usr/bin/env bash
# Builds dist, as ES modules and, for a require() that cannot load those, as CommonJS.
set -euo pipefail
cd "$(dirname "$0")"

# A module, not a file to read, so that the script survives a bundler.
../../run installer | node --print \
    '"export const INSTALLER: string = " + JSON.stringify(require("fs").readFileSync(0, "utf8")) + ";"' \
    >src/installer.generated.ts
cp ../../LICENSE .
# README.md links to these.
mkdir -p docs
cp ../../docs/*.md docs

rm -rf dist
emit=(tsc --noEmit false --declaration --rewriteRelativeImportExtensions --rootDir src --noCheck)
"${emit[@]}" --outDir dist/esm
esbuild src/http/busboy.ts --bundle --format=esm --platform=node --log-level=warning --outfile=dist/esm/http/busboy.js --banner:js="\
/*! $(cat "$(node --print 'require.resolve("@fastify/busboy/LICENSE")')") */
import events from 'node:events'; import stream from 'node:stream'; import util from 'node:util';
const require = (name) => ({ events, stream, util })[name.replace('node:', '')];"
[[ ${1-} != --esm-only ]] || exit 0
"${emit[@]}" --outDir dist/cjs --module CommonJS --moduleResolution Node10 --verbatimModuleSyntax false --esModuleInterop
echo '{ "type": "commonjs" }' >dist/cjs/package.json
