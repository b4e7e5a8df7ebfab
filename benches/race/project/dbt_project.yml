name: race
profile: race
