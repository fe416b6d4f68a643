// Runs @dataform/core on a project. There is no file system, process or network here: `files` is all there is.
globalThis.compileProject = (given) => {
  const { files, request2, request3 } = JSON.parse(given);
  const ROOT = "/towpath-project";
  const has = (name) => Object.hasOwn(files, name.slice(ROOT.length + 1)) && name.startsWith(`${ROOT}/`);
  const read = (name) => files[name.slice(ROOT.length + 1)];
  const quiet = () => {};
  Object.assign(globalThis, { global: globalThis, console: { log: quiet, info: quiet, warn: quiet, error: quiet, debug: quiet } });

  const normalize = (name) => {
    const steps = [];
    for (const step of name.split("/")) {
      if (step === ".." && steps.length && steps.at(-1) !== "..") steps.pop();
      else if (step && step !== ".") steps.push(step);
    }
    return (name.startsWith("/") ? "/" : "") + steps.join("/") || ".";
  };
  const path = {
    sep: "/",
    normalize,
    join: (...names) => normalize(names.filter(Boolean).join("/")),
    resolve: (...names) => normalize(names.reduce((all, name) => (name.startsWith("/") ? name : `${all}/${name}`), ROOT)),
    dirname: (name) => name.replace(/\/?[^/]*$/, "") || (name.startsWith("/") ? "/" : "."),
    basename: (name, ending = "") => ((base) => (ending && base.endsWith(ending) ? base.slice(0, -ending.length) : base))(name.split("/").pop()),
    extname: (name) => /[^/](\.[^./]*)$/.exec(name)?.[1] ?? "",
  };

  // Core tells which file is calling from the stack, but V8 gives evaluated code no file name.
  globalThis.Error = new Proxy(Error, {
    set(target, key, value) {
      const named = (frame) => ({ getFileName: () => decodeURI(frame.getScriptNameOrSourceURL() ?? "") });
      const wraps = key === "prepareStackTrace" && typeof value === "function";
      return Reflect.set(target, key, wraps ? (error, frames) => value(error, frames.map(named)) : value);
    },
  });

  const asFile = (name) => ["", ".js", ".json", ".sqlx", ".sql", ".yaml", ".yml", "/index.js"].map((end) => name + end).find(has);
  const asPackage = (name) => has(`${name}/package.json`) && asFile(path.join(name, JSON.parse(read(`${name}/package.json`)).main ?? ""));
  const locate = (wanted, from) => {
    const places = [path.resolve(path.dirname(from), wanted)].slice(0, /^[./]/.test(wanted) ? 1 : 0);
    for (let folder = path.dirname(from); folder.startsWith(ROOT); folder = path.dirname(folder)) {
      if (!/^[./]/.test(wanted)) places.push(`${folder}/node_modules/${wanted}`);
    }
    return [...places, path.join(ROOT, wanted)].map((name) => asPackage(name) || asFile(name)).find(Boolean);
  };

  const modules = new Map();
  let core;
  const run = (code, name, module = { exports: {} }) => {
    const wrapped = (0, eval)(`(function (exports, require, module, __filename, __dirname) {${code}\n})\n//# sourceURL=${encodeURI(name)}`);
    return wrapped.call(module.exports, module.exports, requireFrom(name), module, name, path.dirname(name));
  };
  const requireFrom = (from) => (wanted) => {
    if (wanted === "path") return path;
    const name = locate(wanted, from);
    if (!name) throw new Error(`Cannot find module '${wanted}'`);
    if (!modules.has(name)) {
      const module = { exports: {} };
      modules.set(name, module);
      try {
        if (name.endsWith(".json")) module.exports = JSON.parse(read(name));
        else run(core ? core.compiler(read(name), name) : read(name), name, module);
      } catch (error) {
        modules.delete(name);
        throw error;
      }
    }
    return modules.get(name).exports;
  };

  const index = `${ROOT}/index.js`;
  core = requireFrom(index)("@dataform/core");
  // The graph is taken as core makes it, which saves decoding it here.
  const compile = core.session.compile.bind(core.session);
  const finished = {};
  core.session.compile = () => {
    const graph = compile();
    finished.graph = graph.constructor.decode(graph.constructor.encode(graph).finish()).toJSON();
    throw finished;
  };
  try {
    if (core.version?.startsWith("3.")) {
      if (has(`${ROOT}/workflow_settings.yaml`)) globalThis.workflowSettingsYaml = requireFrom(index)("./workflow_settings.yaml");
      if (has(`${ROOT}/dataform.json`)) globalThis.dataformJson = requireFrom(index)("./dataform.json");
      run(`require("@dataform/core").main("${request3}")`, index);
    } else {
      run(core.indexFileGenerator(request2), index);
    }
  } catch (error) {
    if (error !== finished) return JSON.stringify({ fault: String(error?.message ?? error) });
  }
  return JSON.stringify(finished);
};
