// modbus-serial's server, as a gateway. A cell is named like "1 holding 0", by unit, table and address.
// Like a PLC, it refuses a request that touches a cell which it lacks.
const obey = require("./control");
const { ServerTCP } = require("modbus-serial");

const cells = {};
// By unit or by cell: an exception code, or "silent". That of a cell is for writes alone.
const troubles = {};
let mostRegisters = 125;
const writes = [];
const unanswered = [];

function find(unit, table, address, done, use) {
  const cell = `${unit} ${table} ${address}`;
  if (troubles[unit] === "silent") return unanswered.push(unit);
  const code = troubles[unit] ?? (cell in cells ? 0 : 2);
  code ? done({ modbusErrorCode: code }) : use(cell);
}

const getter = (table) => (address, unit, done) => find(unit, table, address, done, (cell) => done(null, cells[cell]));

const setter = (table) => (address, value, unit, done) =>
  find(unit, table, address, done, (cell) => {
    if (troubles[cell]) return done({ modbusErrorCode: troubles[cell] });
    cells[cell] = value;
    writes.push(cell);
    done();
  });

const server = new ServerTCP(
  {
    getCoil: getter("coil"),
    getDiscreteInput: getter("discrete"),
    getInputRegister: getter("input"),
    getHoldingRegister: getter("holding"),
    getMultipleHoldingRegisters(start, count, unit, done) {
      if (count > mostRegisters) return done({ modbusErrorCode: 3 });
      const values = Array.from({ length: count }, (_, index) => cells[`${unit} holding ${start + index}`]);
      find(unit, "holding", values.includes(undefined) ? -1 : start, done, () => done(null, values));
    },
    setCoil: setter("coil"),
    setRegister: setter("holding"),
  },
  { host: "127.0.0.1", port: Number(process.argv[2]) },
);

server.on("initialized", () =>
  obey({
    set: (values) => void Object.assign(cells, values),
    get: (...names) => names.map((name) => cells[name]),
    trouble: (where, what) => void (troubles[where] = what),
    limit: (count) => void (mostRegisters = count),
    unanswered: () => unanswered.splice(0),
    writes: () => writes.splice(0),
  }),
);
