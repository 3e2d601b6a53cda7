const byId = (id) => document.getElementById(id);
const flight = JSON.parse(byId("flight").textContent);
const pens = [...document.querySelectorAll("#maps canvas")].map((canvas) => canvas.getContext("2d"));
const side = pens[0].canvas.width;
const rows = document.querySelectorAll("tr.policy");
const load = (url) => Object.assign(new Image(), { src: url });
const strips = flight.maps.map((map) => load(map.strip));
const buildings = flight.buildings ? [load(flight.buildings)] : [];
const [CLEAR, BLOCKED] = ["#444444", "#B2182B"];
const pixel = ([x, y]) => [x * side, (1 - y) * side];
let timer = null;

function dot(pen, place, radius, colour) {
  pen.beginPath();
  pen.arc(...pixel(place), radius, 0, 2 * Math.PI);
  pen.fillStyle = colour;
  pen.fill();
}

function drawRoute(pen, route, colour, label, left) {
  pen.beginPath();
  route.forEach((place) => pen.lineTo(...pixel(place)));
  Object.assign(pen, { strokeStyle: colour, lineWidth: 3, lineJoin: "round" });
  pen.stroke();
  const [x, y] = pixel(route.at(-1));
  pen.beginPath();
  [[0, -14], [12, 9], [-12, 9]].forEach(([across, down]) => pen.lineTo(x + across, y + down));
  pen.closePath();
  Object.assign(pen, { strokeStyle: "white", fillStyle: colour, font: "bold 20px sans-serif" });
  pen.stroke();
  pen.fill();
  const within = (value, low, high) => Math.min(Math.max(value, low), high);
  const beside = [within(x + (left ? -27 : 13), 0, side - 14), within(y + 7, 18, side - 2)];
  pen.strokeText(label, ...beside);
  pen.fillText(label, ...beside);
}

function drawLinks(pen, frame, users) {
  const vehicles = flight.policies[flight.followed.policy].routes.map((route) => route[frame]);
  flight.followed.links[frame].filter(([user]) => user < users.length).forEach(([user, vehicle, blocked]) => {
    if (blocked) dot(pen, users[user], users.length > 100 ? 4 : 9, BLOCKED);
    if (!flight.followed.lines) return;
    pen.beginPath();
    [users[user], vehicles[vehicle]].forEach((end) => pen.lineTo(...pixel(end)));
    Object.assign(pen, { strokeStyle: blocked ? BLOCKED : CLEAR, lineWidth: 1.5 });
    pen.setLineDash(blocked ? [8, 6] : []);
    pen.stroke();
  });
  pen.setLineDash([]);
}

function drawGoal(pen) {
  const [x, y] = pixel(flight.goal);
  pen.beginPath();
  for (let corner = 0; corner < 10; corner++) {
    const [radius, angle] = [corner % 2 ? 9 : 22, corner * Math.PI / 5];
    pen.lineTo(x + radius * Math.sin(angle), y - radius * Math.cos(angle));
  }
  pen.closePath();
  Object.assign(pen, { fillStyle: "#F0E442", strokeStyle: "black", lineWidth: 1.5 });
  pen.fill();
  pen.stroke();
}

function drawUsers(pen, users, colours) {
  const radius = (users.length > 100 ? 2 : 5) * (colours ? 2 : 1);
  users.forEach((user, number) => {
    dot(pen, user, radius, "#333");
    if (colours?.[number]) dot(pen, user, 0.85 * radius, colours[number]);
    const [x, y] = pixel(user);
    pen.beginPath();
    for (const [east, north] of flight.sectors) {
      pen.moveTo(x, y);
      pen.lineTo(x + 20 * east, y - 20 * north);
    }
    Object.assign(pen, { strokeStyle: "#333", lineWidth: 4 });
    pen.stroke();
  });
}

function drawMap(pen, number, frame) {
  const users = flight.users[frame] ?? flight.users[0];
  const ticked = (policy) => rows[policy].querySelector("input").checked;
  const [strip, picture] = [strips[number], flight.maps[number].shown[frame]];
  // Half a pixel is left out at each edge, or smoothing would mix in the next picture.
  pen.drawImage(strip, 0.5, picture * strip.width + 0.5, strip.width - 1, strip.width - 1, 0, 0, side, side);
  buildings.forEach((image) => pen.drawImage(image, 0, 0, side, side));
  pen.fillStyle = "#cc79a777";
  pen.beginPath();
  for (const ring of flight.zones) {
    pen.moveTo(...pixel(ring[0]));
    ring.forEach((corner) => pen.lineTo(...pixel(corner)));
  }
  pen.fill("evenodd");
  flight.pads.forEach((pad) => { dot(pen, pad, 13, "black"); dot(pen, pad, 11, "white"); });
  if (flight.goal) drawGoal(pen);
  if (flight.followed && number === 0 && ticked(flight.followed.policy)) drawLinks(pen, frame, users);
  drawUsers(pen, users, flight.followed?.colours?.[frame]);
  flight.policies.filter((_, policy) => ticked(policy)).reverse().forEach((policy) => {
    policy.routes.forEach((route, vehicle) => {
      const label = policy.routes.length > 1 ? vehicle + 1 : "";
      drawRoute(pen, route.slice(0, frame + 1), policy.colour, label, policy !== flight.policies[0]);
    });
  });
}

function draw() {
  const frame = byId("scrub").valueAsNumber;
  pens.forEach((pen, number) => drawMap(pen, number, frame));
  flight.policies.forEach((policy, i) => {
    policy.cells.forEach((texts, column) => { rows[i].cells[column + 1].textContent = texts[frame]; });
  });
  byId("mark").textContent = flight.marks[frame];
}

function advance() {
  byId("scrub").value = (byId("scrub").valueAsNumber + 1) % flight.marks.length;
  draw();
}

function play(on) {
  clearInterval(timer);
  timer = on ? setInterval(advance, 100) : null;
  byId("play").textContent = on ? "Pause" : "Play";
}

function showWholeRoutes() {
  play(false);
  byId("scrub").value = flight.marks.length - 1;
  draw();
}

Promise.all([...strips, ...buildings].map((image) => image.decode())).then(() => {
  byId("play").onclick = () => play(!timer);
  byId("scrub").oninput = () => { play(false); draw(); };
  byId("scrub").onkeydown = (event) => {
    if (event.key !== " ") return;
    event.preventDefault();
    play(!timer);
  };
  byId("player").hidden = false;
  rows.forEach((row) => { row.onchange = draw; });
  addEventListener("beforeprint", showWholeRoutes);
  if (matchMedia("(prefers-reduced-motion: reduce)").matches) {
    showWholeRoutes();
  } else {
    draw();
    play(true);
  }
});
