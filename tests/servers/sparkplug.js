// Eclipse Tahu's client, as the edge node Mine/Mill with the device Pump. It also listens to Mine/softgauge.
const obey = require("./control");
const { newClient } = require("sparkplug-client");

const client = newClient({
  serverUrl: `mqtt://127.0.0.1:${process.argv[2]}`,
  username: "plant",
  password: "",
  groupId: "Mine",
  edgeNode: "Mill",
  clientId: "mill",
  mqttOptions: { reconnectPeriod: 100 },
});
const heard = [];
let births = null;

const payload = (metrics) => ({ timestamp: Date.now(), metrics: structuredClone(metrics) });

function beBorn() {
  if (!births) return;
  client.publishNodeBirth(payload(births.node));
  client.publishDeviceBirth("Pump", payload(births.device));
}

// The library keeps 64-bit integers as objects.
const plain = (message) => JSON.parse(JSON.stringify(message, (_, value) => value?.toNumber?.() ?? value));

client.on("birth", () => client.subscribeTopic("spBv1.0/Mine/+/softgauge", { qos: 1 }, () => client.emit("listening")));
client.on("listening", beBorn);
client.on("message", (topic, message) => heard.push([topic.split("/")[2], plain(message)]));
client.on("ncmd", (message) => {
  heard.push(["NCMD", plain(message)]);
  if (message.metrics.some(({ name, value }) => name === "Node Control/Rebirth" && value)) beBorn();
});
client.once("listening", () =>
  obey({
    born(node, device) {
      births = { node, device };
      beBorn();
    },
    node: (metrics) => client.publishNodeData(payload(metrics)),
    device: (metrics, options) => client.publishDeviceData("Pump", payload(metrics), options),
    device_dies: () => client.publishDeviceDeath("Pump", payload([])),
    lose_a_message: () => void client.incrementSeqNum(),
    publish: (topic, metrics, options) =>
      void client.client.publish(topic, Buffer.from(client.encodePayload(payload(metrics))), options),
    garble: (topic) => void client.client.publish(topic, "not a payload"),
    heard: () => heard.splice(0),
  }),
);
