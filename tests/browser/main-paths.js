// Takes the main paths through the pages, as a person would. tests/suite/web/browser.rs sets the scene and runs this.
//
// Usage: node main-paths.js URL SANDBOX

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";

import { chromium } from "playwright-core";

/** @typedef {import("playwright-core").Page} Page */

const [url = "", sandbox = ""] = process.argv.slice(2);
const PASSWORD = "the pages' password";
const PASSPHRASE = "the sandbox passphrase";

/** @param {string} path */
const inSandbox = (path) => readFileSync(join(sandbox, path));

/**
 * @param {Page} page
 * @param {string} name
 */
const press = (page, name) => page.getByRole("button", { name }).first().click();

/**
 * @param {Page} page
 * @param {string} name
 */
const follow = (page, name) => page.getByRole("main").getByRole("link", { name }).last().click();

/**
 * @param {Page} page
 * @param {string | RegExp} text
 */
const see = (page, text) => page.getByText(text).first().waitFor();

/** @param {Page} page */
async function logIn(page) {
  await page.goto(url);
  await page.getByLabel("Password").fill("a guess");
  await page.keyboard.press("Enter");
  await see(page, "That is not the password.");
  await page.getByLabel("Password").fill(PASSWORD);
  await page.keyboard.press("Enter");
  await see(page, "Everything is backed up");
  await page.getByRole("img", { name: /^Growth from/ }).waitFor();
}

/** @param {Page} page */
async function printTheKey(page) {
  await follow(page, "Print the key");
  await page.getByLabel("Passphrase").fill(PASSPHRASE);
  await press(page, "Show the key");
  await see(page, inSandbox("recovery-key").toString().trim());
  await page.getByRole("button", { name: "Print" }).waitFor();
}

/**
 * It uses the keyboard alone.
 * @param {Page} page
 */
async function restoreADeletedPhoto(page) {
  /** @param {string} label */
  const tabTo = async (label) => {
    await see(page, label);
    for (let presses = 0; presses < 100; presses++) {
      await page.keyboard.press("Tab");
      const text = await page.evaluate(() => document.activeElement?.closest("a, button")?.textContent ?? "");
      if (text.trim().startsWith(label)) {
        return page.keyboard.press("Enter");
      }
    }
    assert.fail(`the keyboard does not reach ${label}`);
  };
  await page.goto(url);
  await tabTo("Files");
  await page.getByRole("searchbox").pressSequentially("BEACH");
  await page.keyboard.press("Enter");
  await see(page, "Only in older backups");
  await tabTo("beach.jpg");
  await page.locator(".preview img[data-loaded]").waitFor();
  await see(page, "Not on disk");
  await tabTo("Restore…");
  await see(page, "This brings back 1 file");
  await page.getByRole("button", { name: "Restore", exact: true }).press("Enter");
  await see(page, "Brought back 1 file");
  assert.deepEqual(inSandbox("source/holiday/beach.jpg"), inSandbox("beach.jpg"));
}

/** @param {Page} page */
async function travelAndDownload(page) {
  await page.goto(`${url}files`);
  await page.getByRole("navigation", { name: "All folders" }).getByRole("link", { name: "holiday" }).click();
  await page.getByRole("link", { name: "Older backup" }).click();
  await page.getByLabel("Select beach.jpg").check();
  await see(page, "1 selected");
  const [download] = await Promise.all([page.waitForEvent("download"), press(page, "Download")]);
  assert.equal(download.suggestedFilename(), "beach.jpg");
  assert.deepEqual(readFileSync(await download.path()), inSandbox("beach.jpg"));

  await page.getByLabel("Select all on this page").check();
  await see(page, "2 selected");
  await press(page, "Restore");
  await press(page, "Into a new folder");
  await page.getByLabel("Name of the new folder").fill("for grandma");
  await page.getByRole("button", { name: "Restore", exact: true }).click();
  await see(page, "Brought back 2 files");
  assert.deepEqual(inSandbox("restored/for grandma/holiday/beach.jpg"), inSandbox("beach.jpg"));
}

/** @param {Page} page */
async function openFilesThatHoldScripts(page) {
  for (const name of ["page.html", "drawing.svg", "<img src=x onerror=alert(1)>.txt"]) {
    await page.goto(`${url}files`);
    await follow(page, name);
    await page.locator("pre").getByText("<script>alert(1)</script>").waitFor();
    const [download] = await Promise.all([page.waitForEvent("download"), follow(page, "Download")]);
    assert.deepEqual(readFileSync(await download.path()), inSandbox(`source/${name}`));
  }
}

/** @param {Page} page */
async function runAndChangeSettings(page) {
  await page.goto(url);
  await follow(page, "History and settings");
  await press(page, "Dry run");
  await see(page, "A run would");
  await press(page, "Run now");
  await page.waitForFunction(() => document.querySelectorAll(".rows .badge.good").length === 3);

  await follow(page, "Settings");
  await page.getByRole("switch", { name: "Fast hash" }).check();
  await page.getByLabel("Replace files with pointers").check();
  await press(page, "Save");
  await see(page, "would be deleted from this disk");
  await see(page, "holiday/beach.jpg");
  assert.doesNotMatch(inSandbox("plan.toml").toString(), /remove-local/);
  await press(page, "Yes, replace them");
  await see(page, "Saved.");
  assert.match(inSandbox("plan.toml").toString(), /remove-local = true\nfast-hash = true/);
  assert.ok(existsSync(join(sandbox, "source/holiday/beach.jpg")));
}

/** @param {Page} page */
async function fitAPhoneInLightAndDark(page) {
  await page.setViewportSize({ width: 360, height: 740 });
  for (const path of ["", "files", "job?job=photos", "job/settings?job=photos", "search?job=photos&q=a", "restores"]) {
    await page.goto(url + path);
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `/${path} is too wide`);
  }
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);
}

const browser = await chromium.launch({
  executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
  args: [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
  ],
});
try {
  const page = await browser.newPage();
  page.setDefaultTimeout(60_000);
  /** @type {string[]} */
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("dialog", (dialog) => {
    faults.push("a file's script has run");
    void dialog.dismiss();
  });
  page.on("console", (message) => {
    if (message.text().includes("Content Security Policy")) {
      faults.push(message.text());
    }
  });
  page.on("request", (request) => {
    if (!request.url().startsWith(url)) {
      faults.push(`a page asked for ${request.url()}`);
    }
  });
  const paths = [
    logIn,
    printTheKey,
    restoreADeletedPhoto,
    travelAndDownload,
    openFilesThatHoldScripts,
    runAndChangeSettings,
    fitAPhoneInLightAndDark,
  ];
  for (const takePath of paths) {
    console.log(takePath.name);
    await takePath(page);
  }
  assert.deepEqual(faults, []);
} finally {
  await browser.close();
}
