// Inlined in the sign-in page. It keeps the address that was asked for, and the chosen theme.
const keepAddress = () => location.hash.startsWith("#/") && sessionStorage.setItem("batchfit.next", location.hash);
keepAddress();
addEventListener("hashchange", keepAddress);
if (localStorage.getItem("batchfit.theme")) document.documentElement.dataset.theme = localStorage.getItem("batchfit.theme");
