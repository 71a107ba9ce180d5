// node-opcua's server, with and without encryption. Its variables are nsu=urn:plant;s=NAME, and keep their history.
const obey = require("./control");
const { OPCUAServer, OPCUACertificateManager, MessageSecurityMode, SecurityPolicy, StatusCodes } = require("node-opcua");

async function main(port) {
  const server = new OPCUAServer({
    port,
    host: "127.0.0.1",
    hostname: "127.0.0.1",
    securityModes: [MessageSecurityMode.None, MessageSecurityMode.SignAndEncrypt],
    securityPolicies: [SecurityPolicy.None, SecurityPolicy.Basic256Sha256],
    userManager: { isValidUser: (name, password) => name === "sensor" && password === "the-plc-password" },
    serverCertificateManager: new OPCUACertificateManager({ rootFolder: "server-pki", automaticallyAcceptUnknownCertificate: true }),
    userCertificateManager: new OPCUACertificateManager({ rootFolder: "user-pki" }),
  });
  await server.initialize();
  const space = server.engine.addressSpace;
  const plant = space.registerNamespace("urn:plant");
  const variables = {};
  await server.start();
  await obey({
    add(name, dataType) {
      const organizedBy = space.rootFolder.objects;
      const node = plant.addVariable({ organizedBy, browseName: name, nodeId: `s=${name}`, dataType });
      space.installHistoricalDataNode(node, { maxOnlineValues: 1e6 });
      variables[name] = { node, dataType };
    },
    // Each row is [value, status such as "BadSensorFailure", milliseconds since 1970]. The last two are optional.
    set(name, rows) {
      const { node, dataType } = variables[name];
      for (const [value, status = "Good", time = Date.now()] of rows) {
        node.setValueFromSource({ dataType, value }, StatusCodes[status], new Date(time));
      }
    },
    lock: (name) => void (variables[name].node.accessLevel = variables[name].node.userAccessLevel = 1),
    get: (name) => variables[name].node.readValue().value.value,
  });
}

main(Number(process.argv[2]));
