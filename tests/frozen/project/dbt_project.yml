name: frozen
profile: frozen
