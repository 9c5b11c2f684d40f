// Keeps a tab's work through a reload. Each tab has its own, so that two products never mix.
// Where a browser forbids storage or has no room, the page still works and only forgets.

const KEPT_MILLISECONDS = 7 * 24 * 60 * 60 * 1000; // a closed tab cannot clear up after itself
const STORE = "large";

const tab = load("tab") ?? `${Date.now()}-${Math.random()}`;
save("tab", tab);
const database = openDatabase();
database.catch(() => {});

/** Keep a small JSON value. It is stored before this returns, so it suits every keystroke. */
export function save(name, value) {
  try {
    sessionStorage.setItem(`poet.${name}`, JSON.stringify(value));
  } catch (error) {
    console.warn(error);
  }
}

export function load(name) {
  try {
    return JSON.parse(sessionStorage.getItem(`poet.${name}`));
  } catch {
    return null;
  }
}

/** Keep a value that holds files or pictures. */
export async function saveLarge(name, value) {
  // Deleted first, so that a value with no room cannot leave the last product's in its place.
  transact((store) => store.delete([tab, name]));
  await transact((store) => store.put({ value, time: Date.now() }, [tab, name]));
}

export async function loadLarge(name) {
  return (await transact((store) => store.get([tab, name])))?.value;
}

async function transact(makeRequest) {
  try {
    const transaction = (await database).transaction(STORE, "readwrite");
    const request = makeRequest(transaction.objectStore(STORE));
    transaction.commit();
    return await resultOf(request);
  } catch (error) {
    console.warn(error);
  }
}

async function openDatabase() {
  const opening = indexedDB.open("poet");
  opening.onupgradeneeded = () => opening.result.createObjectStore(STORE).createIndex("time", "time");
  const opened = await resultOf(opening);

  const store = opened.transaction(STORE, "readwrite").objectStore(STORE);
  const expired = store.index("time").getAllKeys(IDBKeyRange.upperBound(Date.now() - KEPT_MILLISECONDS));
  expired.onsuccess = () => expired.result.forEach((key) => store.delete(key));
  return opened;
}

function resultOf(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}
